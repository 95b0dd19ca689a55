#include "nn/passes/pad_channels.hpp"

#include "nn/graph/layer_ops.hpp"

namespace gputrain::nn {
namespace {

constexpr int multiple = 8;

bool is_aligned(const Tensor& tensor) { return !tensor || tensor.shape.c % multiple == 0; }
Shape padded_shape(const Shape& shape) {
  return shape.with_channels(round_up(with_spare_rows(shape.c), multiple));
}

}  // namespace

Padding::Padding(Graph& graph, const Parameters& parameters, Forward& forward, std::int64_t min_size,
                 bool keeps_output_padded)
    : graph_(graph), parameters_(parameters), min_size_(min_size) {
  for (const Op& op : forward.ops)
    padding_table().contains(op.name()) ? padding_table().at(op.name())(op, *this) : emit_plain(op);
  forward.output =
      keeps_output_padded && is_padded(forward.output) ? input(forward.output) : plain(forward.output);
  forward.ops = std::move(ops_);
}

bool Padding::is_padded(const Tensor& tensor) const {
  return copies_.contains(tensor.buffer) && copies_.at(tensor.buffer).original == tensor;
}

bool Padding::is_worth_padding(const Tensor& tensor) const {
  // A padded sample must stay within the limit on its size.
  return !is_aligned(tensor) && tensor.size() >= min_size_ &&
         padded_shape(tensor.shape).sample_size() < std::int64_t{1} << 31;
}

Tensor Padding::input(const Tensor& tensor) {
  if (is_padded(tensor)) return copies_.at(tensor.buffer).padded;
  if (is_aligned(plain(tensor))) return tensor;
  const Tensor padded = graph_.add(padded_shape(tensor.shape), tensor.type);
  emit(SliceChannels{tensor, padded, 0, tensor.shape.c});
  copies_[tensor.buffer] = {tensor, padded, true};
  return padded;
}

Tensor Padding::plain(const Tensor& tensor) {
  const auto found = copies_.find(tensor.buffer);
  if (found == copies_.end() || found->second.has_original) return tensor;
  Copies& copies = found->second;
  emit(SliceChannels{copies.padded, copies.original, 0, copies.original.shape.c});
  copies.has_original = true;
  return tensor;
}

Tensor Padding::output(const Tensor& tensor) {
  if (is_aligned(tensor)) return tensor;
  return (copies_[tensor.buffer] = {tensor, graph_.add(padded_shape(tensor.shape), tensor.type)}).padded;
}

Tensor Padding::weight(const Tensor& tensor, int outputs, int inputs) {
  const Shape shape{outputs, tensor.shape.h, tensor.shape.w, inputs};
  if (shape == plain(tensor).shape) return tensor;
  const bool is_declared = std::ranges::any_of(parameters_, [&](const Parameter& parameter) {
    return parameter.value == tensor || parameter.half == tensor;
  });
  if (is_declared && shape == tensor.shape.with_rows(with_spare_rows(tensor.shape.n)))
    return tensor.reshaped(shape);
  const Tensor padded = graph_.add(shape, tensor.type);
  emit(SliceChannels{tensor, padded, 0, tensor.shape.c, true});
  return padded;
}

// A trainable parameter is already followed by zeros in its flat buffer. A frozen one's buffer must grow.
Tensor Padding::per_channel(const Tensor& tensor) {
  if (!tensor) return tensor;
  if (graph_.is_temporary(tensor)) return weight(tensor, 1, padded_shape(tensor.shape).c);
  const Tensor padded = tensor.reshaped(padded_shape(tensor.shape));
  std::size_t& bytes = graph_.buffers[tensor.buffer].bytes;
  bytes = std::max(bytes, padded.byte_offset() + padded.bytes());
  return padded;
}

void Padding::emit_plain(const Op& op) {
  for (const Tensor& read : op.access().reads) plain(read);
  emit(op);
}

void pad_each_channel(const CustomOp& op, Padding& padding) {
  if (std::ranges::none_of(op.inputs, [&](const auto& input) { return padding.is_padded(input.second); }))
    return padding.emit_plain(op);
  CustomOp padded = op;
  for (auto& input : padded.inputs) input.second = padding.input(input.second);
  for (auto& output : padded.outputs) output.second = padding.output(output.second);
  padding.emit(padded);
}

}  // namespace gputrain::nn
