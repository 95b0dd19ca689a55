// ConvNeXt (Liu and others, 2022), with timm's tensor names.
#include <array>
#include <numeric>

#include "nn/models/timm.hpp"

namespace gputrain::nn {
namespace {

struct ConvnextSize {
  std::array<int, 4> depths;
  int width = 0;  // Of the first stage. Each further stage doubles it.
  // Whether files hold the MLP's weights as those of 1x1 convolutions, as for timm's smallest sizes.
  bool has_conv_mlp = false;
};

Layer convnext_norm() { return layer_norm(1e-6F); }

// Turns each patch of `side` by `side` pixels into one pixel.
Layer patch_conv(int channels, int side) {
  return conv({.channels = channels, .window = Window::square(side, side), .init = Init::small_normal});
}

Layer convnext_block(const ConvnextSize& size, const Regularization& regularization, double depth) {
  return {
      "convnext_block", [=](Builder& builder, const Value& input) {
        const int width = input.tensor.shape.c;
        const auto per_pixel = [&](int channels) {
          return conv({.channels = channels, .init = Init::small_normal, .is_linear = !size.has_conv_mlp});
        };
        Value x = builder.apply(
            "conv_dw", conv({width, Window::square(7, 1, 3), width, true, Init::small_normal}), input);
        x = builder.apply("norm", convnext_norm(), x);
        x = builder.apply("mlp.fc1", per_pixel(4 * width), x);
        x = builder.apply("mlp.act", activation(ActivationKind::gelu), x);
        x = builder.apply("mlp.fc2", per_pixel(width), x);
        x = layer_scale(1e-6F).forward(builder, x);  // Its gamma belongs to the block itself.
        return add_residual(builder, regularization.drop_branch(builder, x, depth), input);
      }};
}

Layer convnext(const ConvnextSize& size, const Regularization& regularization) {
  return {"convnext", [=](Builder& builder, Value x) {
            const double last = std::reduce(size.depths.begin(), size.depths.end()) - 1;
            x = builder.apply("stem", sequential({patch_conv(size.width, 4), convnext_norm()}), x);
            for (int stage = 0, index = 0; stage < 4; ++stage) {
              const std::string name = "stages." + std::to_string(stage);
              if (stage > 0)
                x = builder.apply(name + ".downsample",
                                  sequential({convnext_norm(), patch_conv(size.width << stage, 2)}), x);
              std::vector<Layer> blocks(size.depths.at(stage));
              for (Layer& block : blocks) block = convnext_block(size, regularization, index++ / last);
              x = builder.apply(name + ".blocks", sequential(std::move(blocks)), x);
            }
            x = builder.apply("head.global_pool", global_avg_pool(), x);
            x = builder.apply("head.flatten", flatten(), builder.apply("head.norm", convnext_norm(), x));
            return builder.apply("head.fc", linear(std::nullopt, true, Init::small_normal),
                                 regularization.drop(builder, x));
          }};
}

const Registration convnext_registration([] {
  register_timm_model("convnext_atto", 224, convnext, {{2, 2, 6, 2}, 40, true});
  register_timm_model("convnext_femto", 224, convnext, {{2, 2, 6, 2}, 48, true});
  register_timm_model("convnext_pico", 224, convnext, {{2, 2, 6, 2}, 64, true});
  register_timm_model("convnext_nano", 224, convnext, {{2, 2, 8, 2}, 80, true});
  register_timm_model("convnext_tiny", 224, convnext, {{3, 3, 9, 3}, 96});
  register_timm_model("convnext_small", 224, convnext, {{3, 3, 27, 3}, 96});
  register_timm_model("convnext_base", 224, convnext, {{3, 3, 27, 3}, 128});
  register_timm_model("convnext_large", 224, convnext, {{3, 3, 27, 3}, 192});
});

}  // namespace
}  // namespace gputrain::nn
