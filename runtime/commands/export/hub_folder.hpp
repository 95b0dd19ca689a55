// Implements `gputrain export --hf`.
#pragma once

#include "runtime/commands/inference/inference.hpp"

namespace gputrain {

// Does what export_hf does.
void write_hub_folder(const InferenceRequest& request, const fs::path& folder, bool adapter_only);

}  // namespace gputrain
