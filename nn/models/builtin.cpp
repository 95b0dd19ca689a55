#include "nn/models/builtin.hpp"

#include <algorithm>

#include "nn/models/convnext.hpp"
#include "nn/models/efficientnet.hpp"
#include "nn/models/language.hpp"
#include "nn/models/resnet.hpp"
#include "nn/models/unet.hpp"
#include "nn/models/vit.hpp"

namespace gputrain::nn {
namespace {

constexpr Width as_many_as_targets = std::nullopt;

Layer mlp() {
  return sequential({flatten(), linear(512), relu(), linear(256), relu(), linear(as_many_as_targets)});
}

Layer lenet() {
  const Window window = Window::square(5, /*stride=*/1, /*padding=*/2);
  const Layer pool = max_pool(Window::square(2, /*stride=*/2));
  return sequential({conv({32, window}), relu(), pool, conv({64, window}), relu(), pool, flatten(),
                     linear(1024), relu(), linear(as_many_as_targets)});
}

Layer resnet9() {
  const auto unit = [](int channels) {
    return sequential(
        {conv(
             {.channels = channels, .window = Window::square(3, /*stride=*/1, /*padding=*/1), .bias = false}),
         batch_norm(), relu()});
  };
  const Layer pool = max_pool(Window::square(2, /*stride=*/2));
  return sequential({unit(64), unit(128), pool, residual({unit(128), unit(128)}), unit(256), pool, unit(512),
                     pool, residual({unit(512), unit(512)}), global_avg_pool(), flatten(),
                     linear(as_many_as_targets)});
}

BuiltinModel without_options(const char* name, const Layer& model, const Shape& input) {
  return {name, Library::none, [model](LayerOptions& /*none*/) { return model; }, input, 10, false};
}

// `build` takes the arguments, followed by a Regularization.
template <class Build, class... Arguments>
BuiltinModel timm_model(const char* name, int side, Build build, Arguments... arguments) {
  return {name,
          Library::timm,
          [=](LayerOptions& options) { return build(arguments..., Regularization::read(options)); },
          {1, side, side, 3},
          1000};
}

BuiltinModel timm_vit(const char* name, int side, const VitSize& size) {
  return {name,
          Library::timm,
          [size](LayerOptions& options) { return read_timm_vit(options, size); },
          {1, side, side, 3},
          1000};
}

BuiltinModel llama_variant(const char* name, LlamaVariant variant) {
  return {name, Library::transformers,
          [variant](LayerOptions& options) { return read_llama(options, variant); }};
}

}  // namespace

const std::vector<BuiltinModel>& builtin_models() {
  using enum ResnetBlock;
  constexpr Shape mnist{1, 28, 28, 1};
  constexpr Shape cifar{1, 32, 32, 3};
  constexpr Shape imagenet{1, 224, 224, 3};
  static const std::vector<BuiltinModel> models{
      without_options("mlp", mlp(), mnist),
      without_options("lenet", lenet(), mnist),
      without_options("resnet9", resnet9(), cifar),
      timm_model("resnet18", 224, resnet, ResnetSize{basic, {2, 2, 2, 2}}),
      timm_model("resnet26", 224, resnet, ResnetSize{bottleneck, {2, 2, 2, 2}}),
      timm_model("resnet34", 224, resnet, ResnetSize{basic, {3, 4, 6, 3}}),
      timm_model("resnet50", 224, resnet, ResnetSize{bottleneck, {3, 4, 6, 3}}),
      timm_model("resnet101", 224, resnet, ResnetSize{bottleneck, {3, 4, 23, 3}}),
      timm_model("resnet152", 224, resnet, ResnetSize{bottleneck, {3, 8, 36, 3}}),
      timm_model("wide_resnet50_2", 224, resnet, ResnetSize{bottleneck, {3, 4, 6, 3}, 1, 128}),
      timm_model("wide_resnet101_2", 224, resnet, ResnetSize{bottleneck, {3, 4, 23, 3}, 1, 128}),
      timm_model("resnext50_32x4d", 224, resnet, ResnetSize{bottleneck, {3, 4, 6, 3}, 32, 4}),
      timm_model("resnext101_32x8d", 224, resnet, ResnetSize{bottleneck, {3, 4, 23, 3}, 32, 8}),
      {"transformers_resnet", Library::transformers,
       [](LayerOptions& options) { return TransformersResnet::read(options).build(); }, imagenet, 1000},
      timm_model("efficientnet_b0", 224, efficientnet, 1.0, 1.0),
      timm_model("efficientnet_b1", 240, efficientnet, 1.0, 1.1),
      timm_model("efficientnet_b2", 256, efficientnet, 1.1, 1.2),
      timm_model("efficientnet_b3", 288, efficientnet, 1.2, 1.4),
      timm_model("efficientnet_b4", 320, efficientnet, 1.4, 1.8),
      timm_model("efficientnet_b5", 448, efficientnet, 1.6, 2.2),
      timm_model("convnext_atto", 224, convnext, ConvnextSize{{2, 2, 6, 2}, 40, true}),
      timm_model("convnext_femto", 224, convnext, ConvnextSize{{2, 2, 6, 2}, 48, true}),
      timm_model("convnext_pico", 224, convnext, ConvnextSize{{2, 2, 6, 2}, 64, true}),
      timm_model("convnext_nano", 224, convnext, ConvnextSize{{2, 2, 8, 2}, 80, true}),
      timm_model("convnext_tiny", 224, convnext, ConvnextSize{{3, 3, 9, 3}, 96}),
      timm_model("convnext_small", 224, convnext, ConvnextSize{{3, 3, 27, 3}, 96}),
      timm_model("convnext_base", 224, convnext, ConvnextSize{{3, 3, 27, 3}, 128}),
      timm_model("convnext_large", 224, convnext, ConvnextSize{{3, 3, 27, 3}, 192}),
      {"unet", Library::none, read_unet, {1, 256, 256, 3}, 2, /*has_options=*/true, /*gives_masks=*/true},
      timm_vit("vit_s16", 224, {16, 384, 12, 6}),
      timm_vit("vit_b16", 224, {16, 768, 12, 12}),
      timm_vit("vit_tiny_patch16_224", 224, {16, 192, 12, 3}),
      timm_vit("vit_tiny_patch16_384", 384, {16, 192, 12, 3}),
      timm_vit("vit_small_patch16_224", 224, {16, 384, 12, 6}),
      timm_vit("vit_small_patch16_384", 384, {16, 384, 12, 6}),
      timm_vit("vit_small_patch32_224", 224, {32, 384, 12, 6}),
      timm_vit("vit_base_patch8_224", 224, {8, 768, 12, 12}),
      timm_vit("vit_base_patch16_224", 224, {16, 768, 12, 12}),
      timm_vit("vit_base_patch16_384", 384, {16, 768, 12, 12}),
      timm_vit("vit_base_patch32_224", 224, {32, 768, 12, 12}),
      timm_vit("vit_large_patch16_224", 224, {16, 1024, 24, 16}),
      timm_vit("vit_large_patch16_384", 384, {16, 1024, 24, 16}),
      timm_vit("deit_tiny_patch16_224", 224, {16, 192, 12, 3}),
      timm_vit("deit_small_patch16_224", 224, {16, 384, 12, 6}),
      timm_vit("deit_base_patch16_224", 224, {16, 768, 12, 12}),
      {"transformers_vit", Library::transformers, read_transformers_vit, imagenet, 1000},
      {"gpt2", Library::transformers, read_gpt2},
      llama_variant("llama", LlamaVariant::llama),
      llama_variant("qwen2", LlamaVariant::qwen2),
      llama_variant("qwen3", LlamaVariant::qwen3),
  };
  return models;
}

std::vector<std::string> builtin_model_names() {
  std::vector<std::string> names;
  for (const BuiltinModel& model : builtin_models()) names.push_back(model.name);
  return names;
}

const BuiltinModel& builtin_model(std::string_view name) {
  const auto found = std::ranges::find(builtin_models(), name, &BuiltinModel::name);
  if (found == builtin_models().end())
    throw std::invalid_argument("no built-in model is called " + std::string(name));
  return *found;
}

}  // namespace gputrain::nn
