// Turns convolutions on fewer than 8 channels into ones that suit the tensor cores.
#include <algorithm>
#include <limits>
#include <optional>

#include "nn/passes/fuse.hpp"

namespace gputrain::nn {
namespace {

constexpr int channel_multiple = 8;
constexpr int max_unfolded_channels = 64;
// One thread block makes all channels of an unfolded pixel, which bounds their number.
constexpr int max_stride_area = 16 * 16;

// A thin convolution has too few input channels for the tensor cores.
bool is_thin(const Conv& op) {
  return op.x.shape.c < channel_multiple && op.weight.shape.c == op.x.shape.c &&
         op.window.dilation == Extent{} && op.x.shape.is_spatial() &&
         op.window.stride.h * op.window.stride.w <= max_stride_area;
}

// Returns the block of pixels that becomes one pixel. Along each axis it covers either the whole kernel or
// one stride, so that the new convolution has a stride of 1.
Extent choose_block(const Conv& op) {
  const Window& window = op.window;
  const auto fits = [&](const Extent& block) {
    return block.h * block.w * op.x.shape.c <= max_unfolded_channels;
  };
  if (fits(window.kernel)) return window.kernel;

  const Extent rows{window.stride.h, window.kernel.w};
  return fits(rows) ? rows : window.stride;
}

// Hopper's fastest kernels take 64 channels at a time, which is worth padding the input by a third.
int pad_channels(int channels) {
  return channels > 40 && channels < max_unfolded_channels ? max_unfolded_channels
                                                           : round_up(channels, channel_multiple);
}

struct UnfoldedConv {
  Conv original, replacement;
  Extent block;

  bool is_forward_of(const ConvWeightGrad& grad) const {
    return grad.x == original.x && grad.window == original.window &&
           grad.dweight.shape == original.weight.shape;
  }
};

std::optional<UnfoldedConv> try_unfold(Graph& graph, const Conv* conv) {
  if (conv == nullptr || !is_thin(*conv)) return std::nullopt;
  const Extent block = choose_block(*conv);
  const Extent kernel{ceil_div(conv->window.kernel.h, block.h), ceil_div(conv->window.kernel.w, block.w)};
  const int channels = pad_channels(block.h * block.w * conv->x.shape.c);
  const Shape& y = conv->y.shape;
  const Shape input{y.n, y.h + kernel.h - 1, y.w + kernel.w - 1, channels};
  // A larger copy would cost gigabytes. Refusing it also lets the Unfold kernel index with 32 bits.
  if (input.size() > std::numeric_limits<std::int32_t>::max()) return std::nullopt;
  const Tensor x = graph.add(input, conv->x.type);
  const Tensor weight = graph.add({y.c, kernel.h, kernel.w, channels}, conv->weight.type);
  return UnfoldedConv{*conv, {x, weight, conv->y, {kernel}}, block};
}

}  // namespace

Program unfold_thin_convolutions(Graph& graph, const Program& program) {
  Program result;
  std::vector<UnfoldedConv> unfolded;
  for (const Op& op : program) {
    const auto* grad = op.get_if<ConvWeightGrad>();
    const auto forward = std::ranges::find_if(
        unfolded, [&](const UnfoldedConv& conv) { return grad != nullptr && conv.is_forward_of(*grad); });
    if (forward != unfolded.end()) {
      const Conv& conv = forward->replacement;
      const Tensor dweight = graph.add(conv.weight.shape, DType::f32);
      result.emplace_back(ConvWeightGrad{conv.x, grad->dy, dweight, conv.window});
      result.emplace_back(Fold{dweight, grad->dweight, forward->block});
    } else if (const std::optional<UnfoldedConv> conv = try_unfold(graph, op.get_if<Conv>())) {
      const auto& [original, replacement, block] = unfolded.emplace_back(*conv);
      result.emplace_back(Unfold{original.weight, replacement.weight, {block, block}});
      result.emplace_back(
          Unfold{original.x, replacement.x, {block, original.window.stride, original.window.padding}});
      result.emplace_back(replacement);
    } else {
      result.push_back(op);
    }
  }
  return result;
}

}  // namespace gputrain::nn
