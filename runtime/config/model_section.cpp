// Reads the `model` section. Each layer reads its own options, through the adapter in this file.
#include <fmt/format.h>

#include <set>

#include "nn/graph/token_row_ops.hpp"
#include "nn/layers/lora.hpp"
#include "nn/layers/table.hpp"
#include "runtime/base/text.hpp"
#include "runtime/config/sections.hpp"
#include "runtime/data/transformed.hpp"
#include "runtime/hub/model_source.hpp"

namespace gputrain {
namespace {

// What the layers of one model share while they are read in order.
struct LayerContext {
  const nn::Registry<nn::LayerReader>& table;
  bool is_causal_on_tokens = true;
  bool has_tokens = false;  // True from the first `embedding` on.
};

std::vector<nn::Layer> read_layers(const Value& list, LayerContext& context);

// The options of one layer in the config.
class ConfigLayerOptions final : public nn::LayerOptions {
 public:
  ConfigLayerOptions(Value options, LayerContext& context)
      : options_(std::move(options)), context_(context) {}

  void allow(const Keys& keys, const std::string& shorthand) override {
    options_.allow(keys);
    shorthand_ = shorthand;
  }
  void allow_none() const override {
    if (options_ && !(is_map() && options_.keys().empty()))
      options_.fail("takes no options\nwrite its name alone");
  }
  bool is_map() const override { return options_.is(Node::map); }
  // An empty map counts as absent, since the resolved config would record nothing of it.
  bool has(const std::string& key) const override {
    return options_.has(key) && !options_.has_empty_map(key);
  }
  bool is_causal_by_default() const override { return context_.has_tokens && context_.is_causal_on_tokens; }

  int integer(const std::string& key, const Range& range, std::optional<int> fallback) const override {
    return at(key).integer(range, fallback);
  }
  float number(const std::string& key, const Range& range, std::optional<double> fallback) const override {
    return static_cast<float>(at(key).number(range, fallback));
  }
  bool flag(const std::string& key, bool fallback) const override { return at(key).flag(fallback); }

  std::string word(const std::string& key, const Keys& choices, const std::string& fallback) const override {
    return at(key).word(choices, fallback);
  }

  std::vector<int> integers(const std::string& key, const Range& range,
                            const std::vector<int>& fallback) const override {
    if (!has(key)) return fallback;
    return transformed(list(key, "numbers"), [&](const Value& item) { return item.integer(range); });
  }
  std::vector<float> numbers(const std::string& key, const Range& range) const override {
    return transformed(list(key, "numbers"),
                       [&](const Value& item) { return static_cast<float>(item.number(range)); });
  }
  Keys words(const std::string& key, const Keys& choices) const override {
    return transformed(list(key, "words"), [&](const Value& item) { return item.word(choices); });
  }

  nn::Width width(const std::string& key) const override {
    const Value value = at(key);
    if (!value.is_word("auto")) return value.integer(nn::width_range);
    value.word({"auto"});  // Reading the word records it in the resolved config.
    return std::nullopt;
  }

  nn::Extent extent(const std::string& key, int min, std::optional<nn::Extent> fallback) const override {
    const Value value = at(key);
    const Range range{static_cast<double>(min), nn::max_window_side};
    if (value.is(Node::list) && value.items().size() != 2) value.fail_as_not("a number, or [height, width]");
    if (value.is(Node::list)) return {value.item(0).integer(range), value.item(1).integer(range)};
    if (!value && fallback && fallback->h != fallback->w)
      return {value.item(0).integer(range, fallback->h), value.item(1).integer(range, fallback->w)};
    const int side = value.integer(range, fallback ? std::optional(fallback->h) : std::nullopt);
    return {side, side};
  }

  std::unique_ptr<LayerOptions> nested(const std::string& key) const override {
    if (!at(key).is(Node::map)) fail_as_not(key, "a map");
    return std::make_unique<ConfigLayerOptions>(at(key), context_);
  }

  std::vector<nn::Layer> layers(const std::string& key) const override {
    return read_layers(at(key), context_);
  }

  [[noreturn]] void fail(const std::string& key, const std::string& problem) const override {
    at(key).fail(problem);
  }
  [[noreturn]] void fail_as_not(const std::string& key, const std::string& wanted) const override {
    at(key).fail_as_not(wanted);
  }

 private:
  Value at(const std::string& key) const {
    if (key == whole) return options_;
    return key == shorthand_ ? options_.or_short_for(key) : options_[key];
  }

  std::vector<Value> list(const std::string& key, const std::string& of) const {
    std::vector<Value> items = at(key).items();
    if (items.empty()) fail_as_not(key, "a list of " + of);
    return items;
  }

  Value options_;
  LayerContext& context_;
  std::string shorthand_;
};

// A layer is written as its name alone, or as a map from its name to its options.
nn::Layer read_layer(const Value& entry, LayerContext& context) {
  const auto read_as = [&](const std::string& kind, const Value& value) {
    ConfigLayerOptions options(value, context);
    context.has_tokens |= kind == "embedding";
    nn::Layer layer = context.table.at(kind)(options);
    layer.origin = entry.origin();
    return layer;
  };
  const Keys kinds = context.table.names();
  if (!entry.is(Node::map)) {
    const std::string kind = entry.word(kinds);
    Resolved defaults;  // A name alone stays that way in the resolved config.
    return read_as(kind, entry.absent(kind, defaults));
  }
  const Keys keys = entry.keys();
  if (keys.size() != 1)
    entry.fail("must be one layer, but has " + counted(std::ssize(keys), "key") +
               "\nstart each layer with `- `, and indent its options under its name");
  entry.allow(kinds);
  return read_as(keys.front(), entry[keys.front()]);
}

std::vector<nn::Layer> read_layers(const Value& list, LayerContext& context) {
  auto layers = transformed(list.items(), [&](const Value& entry) { return read_layer(entry, context); });
  if (layers.empty()) list.fail("lists no layer\nadd one, such as `linear: auto`");
  return layers;
}

// An unset key and `auto` are not recorded, so that an adapter without token rows has one stored form.
std::optional<std::vector<int>> read_token_list(const Value& lora, const std::string& key) {
  if (!lora.has(key)) return std::nullopt;
  const Value value = lora[key];
  if (value.is_word("auto")) return std::nullopt;
  if (value.is_word("none")) return value.choice<std::vector<int>>({{"none", {}}});
  auto tokens = transformed(value.items(), [](const Value& item) { return item.integer({0, 1e6}); });
  if (tokens.empty() || tokens.size() > nn::TokenList::capacity ||
      std::set(tokens.begin(), tokens.end()).size() < tokens.size())
    value.fail(fmt::format("must list 1 to {} different tokens\nlist each once, or write auto or none",
                           nn::TokenList::capacity));
  return tokens;
}

// `lora: 8` is short for that rank, and `lora: true` for the defaults.
std::optional<nn::Lora> read_lora(const Value& value) {
  const bool is_flag = value.is(Node::scalar) && !value.is_bare_number();
  if (is_flag && !value.flag(false)) return std::nullopt;
  constexpr int usual_rank = 16;
  if (is_flag) return nn::Lora{usual_rank, 2 * usual_rank};
  value.allow({"rank", "alpha", "dropout", "targets", "tokens", "head_tokens"});
  nn::Lora lora{value.or_short_for("rank").integer({1, 4096}, usual_rank)};
  lora.alpha = static_cast<float>(value["alpha"].number({0, 1e6, true}, 2 * lora.rank));
  lora.dropout = static_cast<float>(value["dropout"].number(below_one, 0));
  lora.targets = value["targets"].texts();
  if (lora.targets == Keys{"all-linear"}) lora.targets.clear();  // This is PEFT's name for the default.
  lora.tokens = read_token_list(value, "tokens");
  lora.head_tokens = read_token_list(value, "head_tokens").value_or(lora.tokens.value_or(std::vector<int>()));
  return lora;
}

}  // namespace

ModelSettings read_model(const Value& section, const Plugins& plugins, bool is_causal_on_tokens) {
  ModelSettings model;
  LayerContext context{plugins.layers, is_causal_on_tokens};
  if (section.has("layers")) {
    forbid_keys(section, {"name", "options"}, "model.layers is given");
    model.network = nn::sequential(read_layers(section["layers"], context));
  } else {
    const std::string name = section.or_short_for("name").word(nn::model_table().names());
    const nn::BuiltinModel& builtin = nn::model_table().at(name);
    if (!builtin.has_options) forbid_keys(section, {"options"}, name + " has none");
    Resolved defaults;  // As with a layer, a name alone stays that way in the resolved config.
    ConfigLayerOptions options(
        section.has("options") ? section["options"] : section.absent("options", defaults), context);
    if (section.has("options") && !options.is_map())
      options.fail_as_not(ConfigLayerOptions::whole, "a map like {drop_path_rate: 0.1}");
    model.network = builtin.read(options);
    model.hub = builtin.hub;
  }
  if (section.has("lora")) model.lora = read_lora(section["lora"]);
  if (model.lora) model.network = with_lora(model.network, *model.lora);
  if (!plugins.files.empty())
    section["requires"].text(plugins.names);  // Reading it records it in the model's description.
  model.yaml = section.as_read();
  if (!plugins.files.empty()) {
    for (const Value& file : section["plugins"].items()) model.plugins.push_back(file.path());
  }
  if (!model.lora) forbid_keys(section, {"base"}, "the model has no adapter");
  if (const Value base = section["base"]) model.base = read_source_name(base);
  if (const Value weights = section["weights"]) model.weights = read_source_name(weights);
  model.freeze = section["freeze"].texts();
  return model;
}

}  // namespace gputrain
