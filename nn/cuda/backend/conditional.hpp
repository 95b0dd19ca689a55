// Records launches that the GPU can skip, as a conditional node of the graph that is being captured.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

namespace gputrain::nn::cuda {

bool has_conditional_nodes();

// `enqueue` gets the stream on which to launch. What it launches is skipped whenever `*condition` is zero on
// the device.
void capture_if(cudaStream_t stream, const int* condition, const std::function<void(cudaStream_t)>& enqueue);

}  // namespace gputrain::nn::cuda
