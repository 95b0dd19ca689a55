// ResNet (He and others, 2016), with the stride in a bottleneck's 3x3 convolution.
#include <array>
#include <numeric>
#include <utility>

#include "nn/models/timm.hpp"

namespace gputrain::nn {
namespace {

enum class ResnetBlock : std::uint8_t { basic, bottleneck };

struct ResnetSize {
  ResnetBlock block;
  std::array<int, 4> depths;
  // The 3x3 convolution of a bottleneck in the first stage has `groups` groups of `group_width` channels.
  int groups = 1, group_width = 64;
};

// The shortcut is the input itself, unless the block changes the shape. Blocks call this first: the order of
// declaration seeds the weights, and fusion needs the branch's last batch norm right before the sum.
Value shortcut_of(Builder& builder, const Value& x, int channels, int stride) {
  if (stride == 1 && x.tensor.shape.c == channels) return x;
  return builder.apply("downsample", sequential({padded_conv(channels, 1, stride), batch_norm()}), x);
}

struct BlockPlace {
  int stage, stride;
  double depth;  // From 0 for the first block to 1 for the last.
};

Layer resnet_block(const ResnetSize& size, const BlockPlace& place, const Regularization& regularization) {
  const bool is_basic = size.block == ResnetBlock::basic;
  return {is_basic ? "basic_block" : "bottleneck", [=](Builder& builder, Value x) {
            const int hidden = size.groups * size.group_width << place.stage;
            const int channels = (is_basic ? 64 : 256) << place.stage;
            const Value shortcut = shortcut_of(builder, x, channels, place.stride);
            x = builder.apply("conv1",
                              is_basic ? padded_conv(hidden, 3, place.stride) : padded_conv(hidden, 1), x);
            x = builder.apply("relu", relu(), builder.apply("bn1", batch_norm(), x));
            x = builder.apply("conv2", padded_conv(hidden, 3, is_basic ? 1 : place.stride, size.groups), x);
            x = builder.apply("bn2", batch_norm(), x);
            if (!is_basic) {
              x = builder.apply("conv3", padded_conv(channels, 1), builder.apply("relu", relu(), x));
              x = builder.apply("bn3", batch_norm(), x);
            }
            x = regularization.drop_branch(builder, x, place.depth);
            return builder.apply("relu", relu(), add_residual(builder, x, shortcut));
          }};
}

// The ResNetForImageClassification of transformers has other tensor names, and these keys in its config.json.
struct TransformersResnet {
  bool has_basic_blocks;
  int embedding_size;
  std::vector<int> hidden_sizes, depths;
  bool downsample_in_first_stage, downsample_in_bottleneck;
};

// A convolution and its batch norm, as transformers names them.
Layer conv_layer(int channels, int kernel, int stride, bool has_relu) {
  return {"conv_layer", [=](Builder& builder, Value x) {
            x = builder.apply("convolution", padded_conv(channels, kernel, stride), x);
            x = builder.apply("normalization", batch_norm(), x);
            return has_relu ? builder.apply("activation", relu(), x) : x;
          }};
}

Layer transformers_block(const TransformersResnet& config, int channels, int stride) {
  const int early_stride = config.downsample_in_bottleneck ? stride : 1;
  const Layer branch =
      config.has_basic_blocks
          ? sequential({conv_layer(channels, 3, stride, true), conv_layer(channels, 3, 1, false)})
          : sequential({conv_layer(channels / 4, 1, early_stride, true),
                        conv_layer(channels / 4, 3, stride / early_stride, true),
                        conv_layer(channels, 1, 1, false)});
  return {"resnet_layer", [=](Builder& builder, const Value& x) {
            const bool keeps_shape = stride == 1 && x.tensor.shape.c == channels;
            const Value shortcut =
                keeps_shape ? x : builder.apply("shortcut", conv_layer(channels, 1, stride, false), x);
            return builder.apply("activation", relu(),
                                 add_residual(builder, builder.apply("layer", branch, x), shortcut));
          }};
}

// This has the tensor names of torchvision and timm. Only the first block of a stage has a stride.
Layer resnet(const ResnetSize& size, const Regularization& regularization) {
  return {"resnet", [=](Builder& builder, Value x) {
            const double last = std::reduce(size.depths.begin(), size.depths.end()) - 1;
            x = builder.apply("conv1", padded_conv(64, 7, 2), x);
            x = builder.apply("relu", relu(), builder.apply("bn1", batch_norm(), x));
            x = builder.apply("maxpool", max_pool(Window::square(3, 2, 1)), x);
            for (int stage = 0, index = 0; stage < 4; ++stage) {
              std::vector<Layer> blocks(size.depths.at(stage));
              for (int stride = stage > 0 ? 2 : 1; Layer & block : blocks)
                block = resnet_block(size, {stage, std::exchange(stride, 1), index++ / last}, regularization);
              x = builder.apply("layer" + std::to_string(stage + 1), sequential(std::move(blocks)), x);
            }
            x = builder.apply("flatten", flatten(), builder.apply("avgpool", global_avg_pool(), x));
            return builder.apply("fc", linear(std::nullopt), regularization.drop(builder, x));
          }};
}

const HubFormat transformers_resnet_format{.library = Library::transformers,
                                           .type = "resnet",
                                           .classes = {"ResNetForImageClassification"},
                                           .keys = {"layer_type", "embedding_size", "hidden_sizes", "depths",
                                                    "downsample_in_first_stage", "downsample_in_bottleneck"},
                                           .supported = {{"hidden_act", R"(["relu"])"}}};

Layer read_transformers_resnet(LayerOptions& options) {
  options.allow(transformers_resnet_format.keys);
  const TransformersResnet config{
      options.word("layer_type", {"basic", "bottleneck"}, "bottleneck") == "basic",
      options.integer("embedding_size", width_range, 64),
      options.integers("hidden_sizes", {4, width_range.max}, {256, 512, 1024, 2048}),
      options.integers("depths", {1, 1000}, {3, 4, 6, 3}),
      options.flag("downsample_in_first_stage", false),
      options.flag("downsample_in_bottleneck", false)};
  if (config.depths.size() != config.hidden_sizes.size())
    options.fail("depths", "must be as long as hidden_sizes");
  return {"resnet", [config](Builder& builder, Value x) {
            x = builder.apply("resnet.embedder.embedder", conv_layer(config.embedding_size, 7, 2, true), x);
            x = builder.apply("resnet.embedder.pooler", max_pool(Window::square(3, 2, 1)), x);
            for (std::size_t stage = 0; stage < config.depths.size(); ++stage) {
              std::vector blocks(config.depths[stage],
                                 transformers_block(config, config.hidden_sizes[stage], 1));
              if (stage > 0 || config.downsample_in_first_stage)
                blocks.front() = transformers_block(config, config.hidden_sizes[stage], 2);
              x = builder.apply("resnet.encoder.stages." + std::to_string(stage) + ".layers",
                                sequential(std::move(blocks)), x);
            }
            x = builder.apply("resnet.pooler", global_avg_pool(), x);
            return builder.apply("classifier", sequential({flatten(), linear(std::nullopt)}), x);
          }};
}

const Registration resnet_registration([] {
  using enum ResnetBlock;
  register_timm_model("resnet18", 224, resnet, {basic, {2, 2, 2, 2}});
  register_timm_model("resnet26", 224, resnet, {bottleneck, {2, 2, 2, 2}});
  register_timm_model("resnet34", 224, resnet, {basic, {3, 4, 6, 3}});
  register_timm_model("resnet50", 224, resnet, {bottleneck, {3, 4, 6, 3}});
  register_timm_model("resnet101", 224, resnet, {bottleneck, {3, 4, 23, 3}});
  register_timm_model("resnet152", 224, resnet, {bottleneck, {3, 8, 36, 3}});
  register_timm_model("wide_resnet50_2", 224, resnet, {bottleneck, {3, 4, 6, 3}, 1, 128});
  register_timm_model("wide_resnet101_2", 224, resnet, {bottleneck, {3, 4, 23, 3}, 1, 128});
  register_timm_model("resnext50_32x4d", 224, resnet, {bottleneck, {3, 4, 6, 3}, 32, 4});
  register_timm_model("resnext101_32x8d", 224, resnet, {bottleneck, {3, 4, 23, 3}, 32, 8});
  model_table().add("transformers_resnet",
                    {read_transformers_resnet, transformers_resnet_format, {1, 224, 224, 3}, 1000});
});

}  // namespace
}  // namespace gputrain::nn
