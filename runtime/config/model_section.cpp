// The `model` section and its layers.
#include <functional>

#include "nn/model/builtin.hpp"
#include "runtime/base/text.hpp"
#include "runtime/config/sections.hpp"

namespace gputrain {
namespace {

constexpr Range width_range{1, 1 << 24};
constexpr double max_window = 4096;

nn::Layers read_layers(const Value& list, const std::string& prefix);

nn::Width read_width(const Value& value) {
  if (!value.is_word("auto")) return value.integer(width_range);
  value.word({"auto"});
  return std::nullopt;
}

// One number, or [height, width].
nn::Extent read_extent(const Value& value, double min, std::optional<nn::Extent> fallback = {}) {
  const Range range{min, max_window};
  if (value.is(Node::list) && value.items().size() != 2) value.fail_as_not("a number, or [height, width]");
  if (value.is(Node::list)) return {value.item(0).integer(range), value.item(1).integer(range)};
  if (!value && fallback && fallback->h != fallback->w)
    return {value.item(0).integer(range, fallback->h), value.item(1).integer(range, fallback->w)};
  const int side = value.integer(range, fallback ? std::optional(fallback->h) : std::nullopt);
  return {side, side};
}

nn::LayerKind read_conv(const Value& options, const std::string& /*name*/) {
  if (!options.is(Node::map)) options.fail_as_not("a map like {channels: 32, kernel: 3}");
  options.allow({"channels", "kernel", "stride", "padding", "dilation", "groups", "bias"});
  return nn::ConvLayer{read_width(options["channels"]),
                       {read_extent(options["kernel"], 1), read_extent(options["stride"], 1, nn::Extent{}),
                        read_extent(options["padding"], 0, nn::Extent{0, 0}),
                        read_extent(options["dilation"], 1, nn::Extent{})},
                       options["groups"].integer(width_range, 1),
                       options["bias"].flag(true)};
}

nn::LayerKind read_linear(const Value& options, const std::string& /*name*/) {
  options.allow({"features", "bias"});
  return nn::LinearLayer{read_width(options.or_short_for("features")), options["bias"].flag(true)};
}

nn::LayerKind read_batch_norm(const Value& options, const std::string& /*name*/) {
  options.allow({"eps", "momentum"});
  return nn::BatchNormLayer{static_cast<float>(options["eps"].number({1e-30, 1}, 1e-5)),
                            static_cast<float>(options["momentum"].number({0, 1}, 0.1))};
}

template <class Pool>
nn::LayerKind read_pool(const Value& options, const std::string& /*name*/) {
  options.allow({"kernel", "stride", "padding"});
  const nn::Extent kernel = read_extent(options.or_short_for("kernel"), 1);
  const nn::Window window{kernel, read_extent(options["stride"], 1, kernel),
                          read_extent(options["padding"], 0, nn::Extent{0, 0})};
  if (2 * window.padding.h > kernel.h || 2 * window.padding.w > kernel.w)
    options["padding"].fail("must be at most half the kernel");
  return Pool{window};
}

nn::LayerKind read_residual(const Value& options, const std::string& name) {
  if (!options.is(Node::map)) return nn::ResidualLayer{read_layers(options, name + ".")};
  options.allow({"layers", "shortcut"});
  return nn::ResidualLayer{
      read_layers(options["layers"], name + "."),
      options["shortcut"] ? read_layers(options["shortcut"], name + ".shortcut.") : nn::Layers{}};
}

using Reader = std::function<nn::LayerKind(const Value& options, const std::string& name)>;

Reader without_options(const nn::LayerKind& kind) {
  return [kind](const Value& options, const std::string& /*name*/) {
    if (options && !(options.is(Node::map) && options.keys().empty()))
      options.fail("takes no options\nwrite its name alone");
    return kind;
  };
}

const std::map<std::string, Reader> readers{
    {"conv", read_conv},
    {"linear", read_linear},
    {"batch_norm", read_batch_norm},
    {"relu", without_options(nn::ActivationLayer{nn::Activation::relu})},
    {"gelu", without_options(nn::ActivationLayer{nn::Activation::gelu})},
    {"silu", without_options(nn::ActivationLayer{nn::Activation::silu})},
    {"tanh", without_options(nn::ActivationLayer{nn::Activation::tanh})},
    {"sigmoid", without_options(nn::ActivationLayer{nn::Activation::sigmoid})},
    {"max_pool", read_pool<nn::MaxPoolLayer>},
    {"avg_pool", read_pool<nn::AvgPoolLayer>},
    {"global_avg_pool", without_options(nn::GlobalAvgPoolLayer{})},
    {"flatten", without_options(nn::FlattenLayer{})},
    {"upsample",
     [](const Value& factor, const std::string& /*name*/) {
       return nn::UpsampleLayer{factor.integer({1, max_window}, 2)};
     }},
    {"dropout",
     [](const Value& rate, const std::string& /*name*/) {
       return nn::DropoutLayer{static_cast<float>(rate.number(below_one, 0.5))};
     }},
    {"residual", read_residual},
    {"concat", [](const Value& layers,
                  const std::string& name) { return nn::ConcatLayer{read_layers(layers, name + ".")}; }},
};

nn::Layer read_layer(const Value& layer, const std::string& name) {
  Keys kinds;
  for (const auto& reader : readers) kinds.push_back(reader.first);
  if (!layer.is(Node::map)) {
    const std::string kind = layer.word(kinds);
    Resolved defaults;
    return {readers.at(kind)(layer.absent(kind, defaults), name), name, layer.origin()};
  }
  const Keys keys = layer.keys();
  if (keys.size() != 1)
    layer.fail("must be one layer, but has " + counted(std::ssize(keys), "key") +
               "\nstart each layer with `- `, and indent its options under its name");
  layer.allow(kinds);
  return {readers.at(keys.front())(layer[keys.front()], name), name, layer.origin()};
}

nn::Layers read_layers(const Value& list, const std::string& prefix) {
  nn::Layers layers;
  for (const Value& layer : list.items())
    layers.push_back(read_layer(layer, prefix + std::to_string(layers.size())));
  if (layers.empty()) list.fail("lists no layer\nadd one, such as `linear: auto`");
  return layers;
}

}  // namespace

ModelSettings read_model(const Value& section) {
  ModelSettings model;
  if (section.has("layers")) {
    refuse_keys(section, {"name"}, "model.layers is given");
    model.layers = read_layers(section["layers"], "");
  } else {
    model.layers = nn::builtin_model(section.or_short_for("name").word(nn::builtin_model_names()));
  }
  model.yaml = section.as_read();
  if (const Value weights = section["weights"]) model.weights = weights.path();
  for (const Value& pattern : section["freeze"].items()) model.freeze.push_back(pattern.text());
  return model;
}

}  // namespace gputrain
