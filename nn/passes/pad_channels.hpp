// Pads the channels of a forward pass to multiples of 8, before it is differentiated. Tensor cores and wide
// loads need such sizes. Parameters keep their shapes, so files do not change.
//
// Padding holds finite values, and no result depends on it, because products give it weights of zero. Its
// gradient is therefore zero.
#pragma once

#include <algorithm>
#include <functional>

#include "nn/core/registry.hpp"
#include "nn/graph/builder.hpp"

namespace gputrain::nn {

// Below this many values, padding a tensor costs more in launches than it saves.
constexpr std::int64_t min_size_to_pad = 1 << 17;

// The padded pass under construction.
class Padding {
 public:
  // `keeps_output_padded` is for a caller that ignores further channels of the output.
  Padding(Graph& graph, const Parameters& parameters, Forward& forward, std::int64_t min_size,
          bool keeps_output_padded);

  // The rest is for padding rules. Each function takes a tensor of the original pass.

  // Returns whether an earlier op has padded the tensor.
  bool is_padded(const Tensor& tensor) const;
  bool is_worth_padding(const Tensor& tensor) const;

  // These two return an input with and without padding, and emit a copy if that form does not exist yet.
  Tensor input(const Tensor& tensor);
  Tensor plain(const Tensor& tensor);
  // Returns the padded tensor for the caller to write.
  Tensor output(const Tensor& tensor);
  // Returns a weight with that many output and input channels.
  Tensor weight(const Tensor& tensor, int outputs, int inputs);
  // Returns a parameter that has a value for each channel, lengthened by the zeros that follow it in memory.
  Tensor per_channel(const Tensor& tensor);

  void emit(const Op& op) { ops_.push_back(op); }
  // Emits an op as it was, on inputs without padding.
  void emit_plain(const Op& op);

 private:
  struct Copies {
    Tensor original, padded;
    bool has_original = false;
  };

  Graph& graph_;
  const Parameters& parameters_;
  std::int64_t min_size_;
  std::map<int, Copies> copies_;  // By the original's buffer.
  Program ops_;
};

inline void pad_channels(Graph& graph, const Parameters& parameters, Forward& forward,
                         std::int64_t min_size = min_size_to_pad, bool keeps_output_padded = false) {
  const Padding padding(graph, parameters, forward, min_size, keeps_output_padded);
}

// An op's padding rule emits it on padded tensors where it can. An op without a rule gets no padding.
inline Registry<std::function<void(const Op&, Padding&)>>& padding_table() {
  static Registry<std::function<void(const Op&, Padding&)>> table("padding rule");
  return table;
}

// The padding rule of a CustomOp without parameters that treats each channel by itself.
void pad_each_channel(const CustomOp& op, Padding& padding);

// The same rule for a typed op. The member `x` is its input. Each of `others` is an output, or a parameter
// with a value for each channel.
template <auto x, auto... others, class Body>
void pad_each_channel(const Body& op, Padding& padding) {
  if (!padding.is_padded(op.*x)) return padding.emit_plain(op);
  const std::vector<Tensor> outputs = op.access().writes;
  Body padded = op;
  padded.*x = padding.input(op.*x);
  for (Tensor* other : {&(padded.*others)...})
    *other = std::ranges::count(outputs, *other) > 0 ? padding.output(*other) : padding.per_channel(*other);
  padding.emit(padded);
}

}  // namespace gputrain::nn
