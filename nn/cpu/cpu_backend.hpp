// The CPU back end. It runs where there is no GPU, and is the reference for the GPU. It computes in f32.
#pragma once

#include <functional>
#include <memory>

#include "nn/graph/backend.hpp"
#include "nn/graph/graph.hpp"

namespace gputrain::nn {

struct CpuOptions {
  int threads = 1;
  Collective* collective = nullptr;
  std::function<void()> on_progress = [] {};  // Called after each op.
  OffloadAllocator allocate_offloaded;        // Only a graph with offloaded buffers needs this.
};

// Returns the bytes beyond which the back end refuses a graph.
std::size_t physical_memory();

std::unique_ptr<Backend> make_cpu_backend(const Graph& graph, const CpuOptions& options);

}  // namespace gputrain::nn
