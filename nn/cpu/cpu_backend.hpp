// The Eigen back end: the reference, and what runs where there is no GPU. It computes in f32.
#pragma once

#include <functional>
#include <memory>

#include "nn/graph/backend.hpp"
#include "nn/graph/graph.hpp"

namespace gputrain::nn {

struct CpuOptions {
  int threads = 1;
  Collective* collective = nullptr;
  std::function<void()> on_progress = [] {};  // after each op
};

std::unique_ptr<Backend> make_cpu_backend(const Graph& graph, const CpuOptions& options);

}  // namespace gputrain::nn
