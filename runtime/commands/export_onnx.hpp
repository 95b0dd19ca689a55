// gputrain export.
#pragma once

#include "runtime/base/files.hpp"

namespace gputrain {

// With the normalisation inside, and a free batch size. Throws InputError.
std::string to_onnx(const fs::path& weights_file);

}  // namespace gputrain
