#include "nn/cuda/unfold.hpp"

#include <limits>
#include <map>

namespace gputrain::nn::cuda {
namespace {

constexpr int channel_multiple = 8;
constexpr int max_unfolded_channels = 64;
constexpr int max_stride_area = 16 * 16;  // a pixel of the result is made by one block

bool is_thin(const Conv& op) {
  return op.x.shape.c < channel_multiple && op.weight.shape.c == op.x.shape.c &&
         op.window.dilation == Extent{} && op.x.shape.is_spatial() &&
         op.window.stride.h * op.window.stride.w <= max_stride_area;
}

// Along each axis a block is either the whole kernel, which leaves one tap, or one stride.
Extent block_of(const Conv& op) {
  const Window& window = op.window;
  const auto fits = [&](const Extent& block) {
    return block.h * block.w * op.x.shape.c <= max_unfolded_channels;
  };
  if (fits(window.kernel)) return window.kernel;

  const Extent rows{window.stride.h, window.kernel.w};
  return fits(rows) ? rows : window.stride;
}

// Hopper's fastest kernels take 64 channels at a time, and are worth a third more input.
int padded(int channels) {
  return channels > 40 && channels < max_unfolded_channels ? max_unfolded_channels
                                                           : round_up(channels, channel_multiple);
}

struct Unfolded {
  Tensor x;
  Shape weight;
  Window window;
  Extent block;
};

}  // namespace

FusedProgram unfold_thin_convolutions(Graph& graph, const FusedProgram& program) {
  FusedProgram result;
  std::map<std::int64_t, Unfolded> by_weight_offset;
  for (const FusedOp& op : program) {
    const auto* conv = std::get_if<Conv>(&op);
    const auto* gradient = std::get_if<ConvWeightGrad>(&op);
    if (conv != nullptr && is_thin(*conv)) {
      const Extent block = block_of(*conv);
      const Extent taps{ceil_div(conv->window.kernel.h, block.h), ceil_div(conv->window.kernel.w, block.w)};
      const int channels = padded(block.h * block.w * conv->x.shape.c);
      const Shape& y = conv->y.shape;
      const Shape input{y.n, y.h + taps.h - 1, y.w + taps.w - 1, channels};
      if (input.size() <= std::numeric_limits<std::int32_t>::max()) {
        const Unfolded unfolded{
            graph.add(input, conv->x.type), {y.c, taps.h, taps.w, channels}, {taps}, block};
        const Tensor weight = graph.add(unfolded.weight, conv->weight.type);
        result.emplace_back(Unfold{conv->weight, weight, {block, block}});
        result.emplace_back(Unfold{conv->x, unfolded.x, {block, conv->window.stride, conv->window.padding}});
        result.emplace_back(Conv{unfolded.x, weight, conv->y, unfolded.window});
        by_weight_offset[conv->weight.offset] = unfolded;
        continue;
      }
    } else if (gradient != nullptr && by_weight_offset.contains(gradient->dweight.offset)) {
      const Unfolded& unfolded = by_weight_offset[gradient->dweight.offset];
      const Tensor dweight = graph.add(unfolded.weight, DType::f32);
      result.emplace_back(ConvWeightGrad{unfolded.x, gradient->dy, dweight, unfolded.window});
      result.emplace_back(Fold{dweight, gradient->dweight, unfolded.block});
      continue;
    }
    result.push_back(op);
  }
  return result;
}

}  // namespace gputrain::nn::cuda
