#include "nn/models/resnet.hpp"

#include "nn/layers/layers.hpp"

namespace gputrain::nn {
namespace {

Layer resnet_conv(int channels, int kernel, int stride = 1) {
  return conv({.channels = channels,
               .window = Window::square(kernel, stride, kernel / 2),
               .bias = false,
               .kaiming_normal = true});
}

// The shortcut is the input itself, unless the block changes the shape. Blocks call this first: the order of
// declaration seeds the weights, and fusion needs the branch's last batch norm right before the sum.
Value shortcut_of(Builder& builder, const Value& x, int channels, int stride) {
  if (stride == 1 && x.tensor.shape.c == channels) return x;
  return builder.apply("downsample", sequential({resnet_conv(channels, 1, stride), batch_norm()}), x);
}

Layer basic_block(int width, int stride) {
  return {"basic_block", [=](Builder& builder, Value x) {
            const Value shortcut = shortcut_of(builder, x, width, stride);
            x = builder.apply("conv1", resnet_conv(width, 3, stride), x);
            x = builder.apply("bn1", batch_norm(), x);
            x = builder.apply("relu", relu(), x);
            x = builder.apply("conv2", resnet_conv(width, 3), x);
            x = builder.apply("bn2", batch_norm(), x);
            return builder.apply("relu", relu(), add_residual(builder, x, shortcut));
          }};
}

Layer bottleneck_block(int width, int stride) {
  return {"bottleneck", [=](Builder& builder, Value x) {
            const Value shortcut = shortcut_of(builder, x, 4 * width, stride);
            x = builder.apply("conv1", resnet_conv(width, 1), x);
            x = builder.apply("bn1", batch_norm(), x);
            x = builder.apply("relu", relu(), x);
            x = builder.apply("conv2", resnet_conv(width, 3, stride), x);
            x = builder.apply("bn2", batch_norm(), x);
            x = builder.apply("relu", relu(), x);
            x = builder.apply("conv3", resnet_conv(4 * width, 1), x);
            x = builder.apply("bn3", batch_norm(), x);
            return builder.apply("relu", relu(), add_residual(builder, x, shortcut));
          }};
}

// Only the first block of a stage has a stride.
Layer resnet_stage(ResnetBlock block, int depth, int width, int stride) {
  const auto make_block = block == ResnetBlock::basic ? basic_block : bottleneck_block;
  std::vector<Layer> blocks(depth, make_block(width, 1));
  blocks.front() = make_block(width, stride);
  return sequential(std::move(blocks));
}

}  // namespace

Layer resnet(ResnetBlock block, const std::array<int, 4>& depths) {
  return {"resnet", [=](Builder& builder, Value x) {
            x = builder.apply("conv1", resnet_conv(64, 7, 2), x);
            x = builder.apply("bn1", batch_norm(), x);
            x = builder.apply("relu", relu(), x);
            x = builder.apply("maxpool", max_pool(Window::square(3, 2, 1)), x);
            x = builder.apply("layer1", resnet_stage(block, depths[0], 64, 1), x);
            x = builder.apply("layer2", resnet_stage(block, depths[1], 128, 2), x);
            x = builder.apply("layer3", resnet_stage(block, depths[2], 256, 2), x);
            x = builder.apply("layer4", resnet_stage(block, depths[3], 512, 2), x);
            x = builder.apply("avgpool", global_avg_pool(), x);
            x = builder.apply("flatten", flatten(), x);
            return builder.apply("fc", linear(std::nullopt), x);
          }};
}

}  // namespace gputrain::nn
