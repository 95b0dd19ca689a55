// The entry point of the CUDA back end, which is a module that libgputrain loads on first use. A program that
// only calls `train`, or runs without cuDNN, therefore loads none of NVIDIA's libraries.
#pragma once

#include "runtime/worker/device.hpp"

namespace gputrain {

constexpr const char* gpu_module_file = "libgputrain-gpu.so";

using OpenGpu = decltype(open_gpu);

// Returns open_gpu, or null if `version` is not the module's own.
extern "C" OpenGpu* gputrain_gpu_module(const char* version);

}  // namespace gputrain
