// The U-Net of Ronneberger, Fischer and Brox (2015), with padded convolutions and batch norms.
#include <fmt/format.h>

#include "nn/layers/layers.hpp"
#include "nn/models/builtin.hpp"

namespace gputrain::nn {
namespace {

Layer double_conv(int width) {
  const Layer convolution =
      conv({.channels = width, .window = Window::square(3, /*stride=*/1, /*padding=*/1), .bias = false});
  return sequential({convolution, batch_norm(), relu(), convolution, batch_norm(), relu()});
}

struct Unet {
  std::vector<int> widths;
  bool is_bilinear;

  Value operator()(Builder& builder, Value x) const {
    const Shape input = builder.require_image(x).shape;
    const int levels = static_cast<int>(widths.size());
    const int multiple = 1 << (levels - 1);
    if (input.h % multiple != 0 || input.w % multiple != 0)
      builder.fail(
          fmt::format("a unet of {} widths needs sides that are multiples of {}, and the input is {}\nchange "
                      "data.size, or list fewer in model.options.widths",
                      levels, multiple, format_sample(input)));
    const Window halving = Window::square(2, /*stride=*/2);
    std::vector<Tensor> skips;
    for (int level = 0; level < levels; ++level) {
      if (level > 0) x = max_pool(halving).forward(builder, x);
      x = builder.apply(fmt::format("encoder.{}", level), double_conv(widths[level]), x);
      skips.push_back(x.tensor);
    }
    for (int level = levels - 2; level >= 0; --level) {
      x = builder.apply(fmt::format("up.{}", level),
                        is_bilinear ? bilinear_upsample(2) : conv_transpose({widths[level], halving}), x);
      x = builder.apply(fmt::format("decoder.{}", level), double_conv(widths[level]),
                        {join_channels(builder, skips[level], x.tensor)});
    }
    return builder.apply("head", conv({}), x);
  }
};

Layer read_unet(LayerOptions& options) {
  options.allow({"widths", "bilinear"});
  const std::vector<int> widths = options.integers("widths", width_range, {32, 64, 128, 256, 512});
  if (widths.size() > 12) options.fail("widths", "lists more than 12 levels");
  return {"unet", Unet{widths, options.flag("bilinear", false)}};
}

const Registration unet_registration([] {
  model_table().add("unet",
                    {.read = read_unet, .input = {1, 256, 256, 3}, .classes = 2, .gives_masks = true});
});

}  // namespace
}  // namespace gputrain::nn
