// Implements `gputrain export --onnx`.
#pragma once

#include "runtime/base/files.hpp"

namespace gputrain {

// Returns the bytes of an ONNX model that includes the normalisation and takes any batch size. Throws
// InputError.
std::string to_onnx(const fs::path& weights_file);

}  // namespace gputrain
