// Implements `gputrain export --onnx`.
#pragma once

#include "runtime/commands/inference/inference.hpp"

namespace gputrain {

// Returns the bytes of an ONNX model that includes the normalisation and takes any batch size. Throws
// InputError.
std::string to_onnx(const InferenceRequest& request);

}  // namespace gputrain
