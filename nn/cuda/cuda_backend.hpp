// The CUDA back end: fuses and tunes each program, and replays it as one CUDA graph on the current device.
#pragma once

#include <functional>
#include <limits>
#include <memory>

#include "nn/graph/backend.hpp"
#include "nn/graph/graph.hpp"

namespace gputrain::nn {

struct CudaOptions {
  bool tf32 = false;           // lets products of f32 use tensor cores
  bool deterministic = false;  // picks repeatable kernels, without timing them
  bool fuse = true;            // off gives the twin that fused kernels are tested against
  std::size_t memory_limit = std::numeric_limits<std::size_t>::max();  // on all that is allocated at once
  Collective* collective = nullptr;
  TuningCache* tuning_cache = nullptr;
  std::function<void()> on_allocation = [] {};  // the moments at which memory use can peak
  std::function<void()> on_progress = [] {};    // after each wait for the GPU, and each kernel tried
};

std::unique_ptr<Backend> make_cuda_backend(const Graph& graph, const CudaOptions& options);

}  // namespace gputrain::nn
