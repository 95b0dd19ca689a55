// Implements `gputrain export --onnx`.
#pragma once

#include "runtime/commands/inference/inference.hpp"

namespace gputrain {

// Writes an ONNX model that includes the normalisation and takes any batch size. Throws InputError or
// RunError.
void write_onnx(const InferenceRequest& request, const fs::path& file);

}  // namespace gputrain
