// EfficientNet (Tan and Le, 2019), with timm's tensor names.
#include <algorithm>
#include <array>

#include "nn/models/timm.hpp"

namespace gputrain::nn {
namespace {

// These multiply the channels and the numbers of blocks of EfficientNet-B0.
struct EfficientnetSize {
  double width, depth;
};

struct MobileStage {
  int blocks, kernel, stride, expansion, channels;
};

constexpr std::array<MobileStage, 7> b0_stages{{{1, 3, 1, 1, 16},
                                                {2, 3, 2, 6, 24},
                                                {2, 5, 2, 6, 40},
                                                {3, 3, 2, 6, 80},
                                                {3, 5, 1, 6, 112},
                                                {4, 5, 2, 6, 192},
                                                {1, 3, 1, 6, 320}}};

// Rounds to the nearest multiple of 8 that loses no more than a tenth.
int round_channels(double channels) {
  const int nearest = std::max(8, static_cast<int>(channels + 4) / 8 * 8);
  return nearest < 0.9 * channels ? nearest + 8 : nearest;
}

Layer silu() { return activation(ActivationKind::silu); }

// A block that does not expand its input lacks the first convolution, and timm names the rest accordingly.
Layer mobile_block(const MobileStage& stage, const Regularization& regularization, double relative_position) {
  return {"inverted_residual", [=](Builder& builder, const Value& input) {
            const bool expands = stage.expansion > 1;
            const int hidden = input.tensor.shape.c * stage.expansion;
            Value x = input;
            if (expands) {
              x = builder.apply("conv_pw", padded_conv(hidden), x);
              x = builder.apply("act", silu(), builder.apply("bn1", batch_norm(), x));
            }
            x = builder.apply("conv_dw", padded_conv(hidden, stage.kernel, stage.stride, hidden), x);
            x = builder.apply("act", silu(), builder.apply(expands ? "bn2" : "bn1", batch_norm(), x));
            x = builder.apply("se",
                              squeeze_excite({0.25 / stage.expansion, ActivationKind::silu, "conv_reduce",
                                              "conv_expand", Init::by_fan_out}),
                              x);
            x = builder.apply(expands ? "conv_pwl" : "conv_pw", padded_conv(stage.channels), x);
            x = builder.apply(expands ? "bn3" : "bn2", batch_norm(), x);
            if (stage.stride > 1 || stage.channels != input.tensor.shape.c) return x;
            return add_residual(builder, regularization.drop_branch(builder, x, relative_position), input);
          }};
}

Layer mobile_stages(const EfficientnetSize& size, const Regularization& regularization) {
  const auto blocks_in = [&](const MobileStage& stage) {
    return static_cast<int>(std::ceil(stage.blocks * size.depth));
  };
  double total = 0;
  for (const MobileStage& stage : b0_stages) total += blocks_in(stage);
  std::vector<Layer> stages;
  int index = 0;
  for (MobileStage stage : b0_stages) {
    stage.channels = round_channels(stage.channels * size.width);
    std::vector<Layer> blocks(blocks_in(stage));
    for (Layer& block : blocks) {
      block = mobile_block(stage, regularization, index++ / total);
      stage.stride = 1;
    }
    stages.push_back(sequential(std::move(blocks)));
  }
  return sequential(std::move(stages));
}

Layer efficientnet(const EfficientnetSize& size, const Regularization& regularization) {
  return {"efficientnet", [=](Builder& builder, Value x) {
            x = builder.apply("conv_stem", padded_conv(round_channels(32 * size.width), 3, 2), x);
            x = builder.apply("act", silu(), builder.apply("bn1", batch_norm(), x));
            x = builder.apply("blocks", mobile_stages(size, regularization), x);
            x = builder.apply("conv_head", padded_conv(round_channels(1280 * size.width)), x);
            x = builder.apply("act", silu(), builder.apply("bn2", batch_norm(), x));
            x = builder.apply("flatten", flatten(), builder.apply("global_pool", global_avg_pool(), x));
            return builder.apply("classifier", linear(std::nullopt, true, Init::by_fan_out),
                                 regularization.drop(builder, x));
          }};
}

const Registration efficientnet_registration([] {
  register_timm_model("efficientnet_b0", 224, efficientnet, {1.0, 1.0});
  register_timm_model("efficientnet_b1", 240, efficientnet, {1.0, 1.1});
  register_timm_model("efficientnet_b2", 256, efficientnet, {1.1, 1.2});
  register_timm_model("efficientnet_b3", 288, efficientnet, {1.2, 1.4});
  register_timm_model("efficientnet_b4", 320, efficientnet, {1.4, 1.8});
  register_timm_model("efficientnet_b5", 448, efficientnet, {1.6, 2.2});
});

}  // namespace
}  // namespace gputrain::nn
