// Turns layers into forward ops: infers and checks every shape, and declares the parameters.
#pragma once

#include <string>

#include "nn/graph/graph.hpp"
#include "nn/model/layers.hpp"
#include "nn/model/model_error.hpp"
#include "nn/model/parameters.hpp"

namespace gputrain::nn {

// The flat buffers that all of a model's programs share. They grow as parameters are declared.
struct ModelState {
  ModelState(Graph& graph, DType compute_type);

  std::vector<std::string> frozen;  // patterns, set before the first trace
  Parameters parameters;
  Tensor weights;          // f32
  Tensor compute_weights;  // a 16-bit copy, or `weights` itself
  Tensor gradients;        // f32. A running statistic's slot holds the batch's statistic
};

struct TraceOptions {
  bool training = true;
  float share = 1;  // this pass's part of the global batch
  Tensor keys;      // a RandomKey per row, for dropout
  Shape output;     // of one sample, as the targets need it
  bool must_fit_targets = true;
};

struct Forward {
  Program ops;
  Tensor output;
};

Forward trace(Graph& graph, ModelState& state, const Layers& layers, const Tensor& input,
              const TraceOptions& options);

// In PyTorch's order, such as "[3, 32, 32]" or "[784]".
std::string describe_sample(const Shape& shape);

}  // namespace gputrain::nn
