// Records launches as a CUDA graph with exactly the edges that are asked for.
#pragma once

#include <functional>
#include <vector>

#include "nn/cuda/handles.hpp"

namespace gputrain::nn::cuda {

struct Launch {
  std::function<void()> enqueue;  // Launches onto the stream that is being captured.
  std::vector<int> after;         // The indices of the earlier launches that this one waits for.
  bool background = false;        // Gives it a low priority.
};

Executable capture(cudaStream_t stream, const std::vector<Launch>& launches);

}  // namespace gputrain::nn::cuda
