// The CUDA back end: fuses and tunes each program, and replays it as one CUDA graph on the current device.
#pragma once

#include <functional>
#include <limits>
#include <memory>

#include "nn/graph/backend.hpp"
#include "nn/graph/graph.hpp"

namespace gputrain::nn {

struct CudaOptions {
  bool tf32 = false;           // Lets products of f32 use tensor cores.
  bool deterministic = false;  // Picks kernels whose results repeat, and does not time them.
  bool tunes = true;  // If false, a problem that the tuning cache lacks gets the first kernel on offer.
  bool fuse = true;   // Tests turn this off, to compare fused kernels with plain ones.
  bool sleeps_in_waits = false;  // Leaves the core to other threads in catch_up, which otherwise spins.
  std::size_t memory_limit = std::numeric_limits<std::size_t>::max();  // Bytes allocated at any one time.
  Collective* collective = nullptr;
  TuningCache* tuning_cache = nullptr;
  OffloadAllocator allocate_offloaded;  // Only a graph with offloaded buffers needs this.
  // An integrated GPU can use all of this. CUDA reports less, since it leaves out the page cache.
  std::function<std::size_t()> available_host_memory = [] { return 0; };
  std::function<void()> on_allocation = [] {};  // Called whenever the use of memory may have peaked.
  std::function<void(const std::string&)> on_note = [](const std::string& /*for_the_user*/) {};
  std::function<void()> on_progress = [] {};    // Called after each wait for the GPU, and each kernel tried.
  std::function<void()> on_timing = [] {};      // Called after each kernel that is timed.
  std::function<void(void* graph)> on_capture;  // Lets tests read back each cudaGraph_t.
};

std::unique_ptr<Backend> make_cuda_backend(const Graph& graph, const CudaOptions& options);

}  // namespace gputrain::nn
