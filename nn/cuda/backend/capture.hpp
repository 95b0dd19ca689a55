// Records launches as a CUDA graph with exactly the edges that are asked for.
#pragma once

#include <functional>
#include <vector>

#include "nn/cuda/handles.hpp"

namespace gputrain::nn::cuda {

// A collective has the highest priority, since other ranks wait for it.
enum class Priority : std::uint8_t { collective, normal, background };

struct Launch {
  std::function<void()> enqueue;  // Launches onto the stream that is being captured.
  std::vector<int> after;         // The indices of the earlier launches that this one waits for.
  Priority priority = Priority::normal;
};

// These two take a stream that is being captured. The node comes after the stream's launches so far, and
// before its later ones.
cudaGraph_t captured_graph(cudaStream_t stream);
void append_node(cudaStream_t stream, cudaGraphNodeParams& parameters);

// `inspect` gets the finished graph.
Executable capture(cudaStream_t stream, const std::vector<Launch>& launches,
                   const std::function<void(cudaGraph_t)>& inspect = {});

}  // namespace gputrain::nn::cuda
