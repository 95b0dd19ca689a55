// The CUDA back end as a module that is loaded on first use. So a host that only calls `train`, or runs where
// there is no cuDNN, loads none of NVIDIA's libraries.
#pragma once

#include "runtime/worker/device.hpp"

namespace gputrain {

constexpr const char* gpu_module_file = "libgputrain-gpu.so";

using OpenGpu = decltype(open_gpu);

// Null for a caller of another version.
extern "C" OpenGpu* gputrain_gpu_module(const char* version);

}  // namespace gputrain
