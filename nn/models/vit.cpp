// The vision transformer (Dosovitskiy and others, 2020), with the tensor names of timm or of transformers.
#include <fmt/format.h>

#include "nn/layers/sequence_layers.hpp"
#include "nn/models/timm.hpp"

namespace gputrain::nn {
namespace {

struct VitSize {
  int patch = 16, width = 0, depth = 0, heads = 0;
};

Parameter normal_vectors(const char* name, float deviation) {
  return {.name = name, .initializer = {Initializer::normal, deviation}};
}

struct TimmVit {
  VitSize size;
  int hidden;
  bool qkv_bias;
  Regularization regularization;

  Value operator()(Builder& builder, Value x) const {
    const Layer norm = layer_norm(1e-6F);
    x = builder.apply("patch_embed.proj", conv({size.width, Window::square(size.patch, size.patch)}), x);
    x = image_to_sequence(builder, x, normal_vectors("pos_embed", 0.02F), normal_vectors("cls_token", 1e-6F));
    for (int i = 0; i < size.depth; ++i) {
      const auto rate =
          static_cast<float>(1.0 * regularization.drop_path_rate * i / std::max(size.depth - 1, 1));
      x = builder.apply("blocks." + std::to_string(i),
                        transformer(norm, self_attention({size.heads, size.heads}, qkv_bias, true),
                                    feed_forward({hidden}), 0, rate),
                        x);
    }
    // The last norm treats each position by itself, so only the class token needs it.
    x = builder.apply("norm", norm, first_position(builder, x));
    return builder.apply("head", linear(LinearOptions::normal(std::nullopt, true)),
                         regularization.drop(builder, x));
  }
};

struct TransformersVit {
  VitSize size;
  int hidden;
  ActivationKind activation_kind;
  bool qkv_bias;
  float eps, dropout_rate, attention_dropout, deviation;

  Layer dense(Width features) const { return linear(LinearOptions::normal(features, true, deviation)); }

  Layer block() const {
    return {"vit_block", [*this](Builder& builder, Value x) {
              head_size_of(builder, x, size.heads);
              Value y = joined_linear(builder, builder.apply("layernorm_before", layer_norm(eps), x),
                                      {{"attention.attention.query", size.width},
                                       {"attention.attention.key", size.width},
                                       {"attention.attention.value", size.width}},
                                      LinearOptions::normal({}, qkv_bias, deviation));
              y = builder.apply("attention.output.dense", dense(size.width),
                                attend(builder, y, {size.heads, size.heads, false, attention_dropout}));
              x = add_residual(builder, dropout(dropout_rate).forward(builder, y), x);

              y = builder.apply("intermediate.dense", dense(hidden),
                                builder.apply("layernorm_after", layer_norm(eps), x));
              y = builder.apply("output.dense", dense(size.width),
                                activation(activation_kind).forward(builder, y));
              return add_residual(builder, dropout(dropout_rate).forward(builder, y), x);
            }};
  }

  Value operator()(Builder& builder, Value x) const {
    x = builder.apply("vit.embeddings.patch_embeddings.projection",
                      conv({.channels = size.width,
                            .window = Window::square(size.patch, size.patch),
                            .init = Init::small_normal,
                            .deviation = deviation}),
                      x);
    x = image_to_sequence(builder, x, normal_vectors("vit.embeddings.position_embeddings", deviation),
                          normal_vectors("vit.embeddings.cls_token", deviation));
    x = dropout(dropout_rate).forward(builder, x);
    for (int i = 0; i < size.depth; ++i)
      x = builder.apply("vit.encoder.layer." + std::to_string(i), block(), x);
    x = builder.apply("vit.layernorm", layer_norm(eps), first_position(builder, x));
    return builder.apply("classifier", dense(std::nullopt), x);
  }
};

constexpr Range patch_range{1, max_window_side};

// The inputs come from the data. Configs that are copied from either library state them too, and must agree.
Layer checking_input(const LayerOptions& options, const HubFormat& hub,
                     std::function<Value(Builder&, const Value&)> model) {
  const auto size = options.has(hub.size_key) ? std::optional(options.extent(hub.size_key, 1)) : std::nullopt;
  const int channels = options.has(hub.channels_key) ? options.integer(hub.channels_key, width_range) : 0;
  return {"vit", [=, &hub, model = std::move(model)](Builder& builder, const Value& x) {
            const Shape input = builder.require_image(x).shape;
            const Extent sides = size.value_or(Extent{input.h, input.w});
            const Shape stated{input.n, sides.h, sides.w, channels > 0 ? channels : input.c};
            if (stated != input)
              builder.fail(
                  fmt::format("its {} and {} are for inputs of {}, and the data has {}\nchange data.size, or "
                              "for a model from scratch remove those options",
                              hub.size_key, hub.channels_key, format_sample(stated), format_sample(input)));
            return model(builder, x);
          }};
}

const HubFormat timm_vit_format{.library = Library::timm,
                                .keys = {"patch_size", "embed_dim", "depth", "num_heads", "mlp_ratio",
                                         "qkv_bias", "drop_rate", "drop_path_rate", "img_size", "in_chans"},
                                .supported = {{"global_pool", R"(["token"])"}},
                                .size_key = "img_size",
                                .channels_key = "in_chans"};

const HubFormat transformers_vit_format{
    .library = Library::transformers,
    .type = "vit",
    .classes = {"ViTForImageClassification", "ViTModel"},
    .keys = {"patch_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size",
             "hidden_act", "qkv_bias", "layer_norm_eps", "hidden_dropout_prob",
             "attention_probs_dropout_prob", "initializer_range", "image_size", "num_channels"},
    .supported = {{"num_channels", "[1, 3]"}},
    .size_key = "image_size",
    .channels_key = "num_channels",
    .body_prefix = "vit.",
    .unused_tensors = {"pooler.dense.weight", "pooler.dense.bias"},
    .renamed_layers = {{R"(encoder\.layer(\.\d+\.attention)\.attention\.(q|k|v)\w+)", "layers$1.$2_proj"},
                       {R"(encoder\.layer(\.\d+\.attention)\.output\.dense)", "layers$1.o_proj"},
                       {R"(encoder\.layer(\.\d+)\.intermediate\.dense)", "layers$1.mlp.fc1"},
                       {R"(encoder\.layer(\.\d+)\.output\.dense)", "layers$1.mlp.fc2"}}};

// The options are timm's arguments, which may change the size.
Layer read_timm_vit(LayerOptions& options, const VitSize& size) {
  options.allow(timm_vit_format.keys);
  const VitSize chosen{options.integer("patch_size", patch_range, size.patch),
                       options.integer("embed_dim", width_range, size.width),
                       options.integer("depth", depth_range, size.depth),
                       options.integer("num_heads", heads_range, size.heads)};
  const auto hidden =
      static_cast<int>(static_cast<float>(chosen.width) * options.number("mlp_ratio", {0.01, 64}, 4));
  return checking_input(
      options, timm_vit_format,
      TimmVit{chosen,
              std::max(hidden, 1),
              options.flag("qkv_bias", true),
              {options.number("drop_rate", rate_range, 0), options.number("drop_path_rate", rate_range, 0)}});
}

Layer read_transformers_vit(LayerOptions& options) {
  options.allow(transformers_vit_format.keys);
  return checking_input(options, transformers_vit_format,
                        TransformersVit{{options.integer("patch_size", patch_range, 16),
                                         options.integer("hidden_size", width_range, 768),
                                         options.integer("num_hidden_layers", depth_range, 12),
                                         options.integer("num_attention_heads", heads_range, 12)},
                                        options.integer("intermediate_size", width_range, 3072),
                                        read_activation(options, "hidden_act", "gelu"),
                                        options.flag("qkv_bias", true),
                                        options.number("layer_norm_eps", eps_range, 1e-12),
                                        options.number("hidden_dropout_prob", rate_range, 0),
                                        options.number("attention_probs_dropout_prob", rate_range, 0),
                                        options.number("initializer_range", {0, 1e3}, 0.02)});
}

const Registration vit_registration([] {
  const auto add = [](const char* name, int side, const VitSize& size, const char* name_in_timm = nullptr) {
    HubFormat hub = timm_vit_format;
    hub.type = name_in_timm != nullptr ? name_in_timm : name;
    const auto read = [size](LayerOptions& options) { return read_timm_vit(options, size); };
    model_table().add(name, {read, hub, {1, side, side, 3}, 1000});
  };
  add("vit_s16", 224, {16, 384, 12, 6}, "vit_small_patch16_224");
  add("vit_b16", 224, {16, 768, 12, 12}, "vit_base_patch16_224");
  add("vit_tiny_patch16_224", 224, {16, 192, 12, 3});
  add("vit_tiny_patch16_384", 384, {16, 192, 12, 3});
  add("vit_small_patch16_224", 224, {16, 384, 12, 6});
  add("vit_small_patch16_384", 384, {16, 384, 12, 6});
  add("vit_small_patch32_224", 224, {32, 384, 12, 6});
  add("vit_base_patch8_224", 224, {8, 768, 12, 12});
  add("vit_base_patch16_224", 224, {16, 768, 12, 12});
  add("vit_base_patch16_384", 384, {16, 768, 12, 12});
  add("vit_base_patch32_224", 224, {32, 768, 12, 12});
  add("vit_large_patch16_224", 224, {16, 1024, 24, 16});
  add("vit_large_patch16_384", 384, {16, 1024, 24, 16});
  add("deit_tiny_patch16_224", 224, {16, 192, 12, 3});
  add("deit_small_patch16_224", 224, {16, 384, 12, 6});
  add("deit_base_patch16_224", 224, {16, 768, 12, 12});
  model_table().add("transformers_vit",
                    {read_transformers_vit, transformers_vit_format, {1, 224, 224, 3}, 1000});
});

}  // namespace
}  // namespace gputrain::nn
