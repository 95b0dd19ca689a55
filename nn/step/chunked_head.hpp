// The head of a language model and its loss, computed only for the learned tokens and a chunk at a time. The
// logits are the largest tensor by far, and in conversations about half of them would go unused.
#pragma once

#include "nn/graph/builder.hpp"
#include "nn/graph/step_ops.hpp"

namespace gputrain::nn {

// Removes the head's ops from the end of `forward`, whose output becomes their input, and returns them. It
// returns none if the model does not end with a linear layer.
Program split_off_head(const Graph& graph, Forward& forward);

struct ChunkOptions {
  bool pads = false;                 // As for a GPU.
  bool needs_input_gradient = true;  // If false, nothing before the head trains.
};

struct ChunkedHead {
  Program ops;
  std::vector<Tensor> gradients;  // Those of the parameters to which `ops` add.
};

// Here the output of `loss` is the head's input. If its `doutput` is present, the ops write that and add to
// the gradients of the head's parameters, which the caller must have begun.
ChunkedHead chunk_head(Graph& graph, const ParameterStore& store, const Program& head, const Loss& loss,
                       const ChunkOptions& options);

}  // namespace gputrain::nn
