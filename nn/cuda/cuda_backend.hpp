// The CUDA back end: fuses and tunes each program, and replays it as one CUDA graph on the current device.
#pragma once

#include <memory>

#include "nn/cuda/options.hpp"
#include "nn/graph/graph.hpp"

namespace gputrain::nn {

std::unique_ptr<Backend> make_cuda_backend(const Graph& graph, const CudaOptions& options);

}  // namespace gputrain::nn
