// Records launches as a CUDA graph with exactly the edges that are asked for.
#pragma once

#include <functional>
#include <vector>

#include "nn/cuda/handles.hpp"

namespace gputrain::nn::cuda {

struct Launch {
  std::function<void()> enqueue;  // onto the stream being captured
  std::vector<int> after;         // earlier launches
  bool background = false;        // yields the GPU to the others
};

Executable capture(cudaStream_t stream, const std::vector<Launch>& launches);

}  // namespace gputrain::nn::cuda
