// Writes the files with which transformers or timm builds a model and prepares its input.

#include <fmt/format.h>

#include <regex>

#include "nn/layers/sequence_layers.hpp"
#include "runtime/commands/export/export.hpp"
#include "runtime/hub/published_model.hpp"
#include "runtime/kinds/pictures/options.hpp"
#include "runtime/yaml/node.hpp"

namespace gputrain {
namespace {

// transformers refuses a whole number for a key whose type is float.
// NOLINTNEXTLINE(misc-no-recursion): the parser limits the depth
Json option_as_json(const Node& node) {
  static const std::regex float_key(".*(drop|dropout|_prob|_rate|_eps|_epsilon|_range|_theta|_freq|factor)");
  if (node.kind == Node::scalar) {
    const Json value =
        parse_json(node.text).value_or(node.text == "gelu_tanh" ? "gelu_pytorch_tanh" : node.text);
    return value.is_number() && std::regex_match(node.key, float_key) ? Json(value.get<double>()) : value;
  }
  Json json;
  for (const Node& child : node.children) {
    if (node.kind == Node::list)
      json.push_back(option_as_json(child));
    else if (const Json value = option_as_json(child); !value.is_null())
      json[child.key] = value;
  }
  return json;
}

class HubConfigs {
 public:
  HubConfigs(const StoredModel& model, const Settings& settings)
      : model_(model),
        hub_(settings.model.hub),
        targets_(settings.train.objective.targets),
        config_(settings.config) {
    if (hub_.library == nn::Library::none) refuse("is of no family that transformers or timm has");
    if (model.has_scaled_targets || (!model.layout.has_tokens() && model.layout.input_type != nn::DType::u8))
      refuse("scales its inputs or targets in a way that the files of transformers and timm cannot state");
  }

  TextFiles describe(const Json& language_keys) {
    if (model_.layout.has_tokens()) return {{"config.json", json_text(language_model(language_keys), 2)}};
    if (hub_.library == nn::Library::timm) return {{"config.json", json_text(timm_model(), 2)}};
    return {{"config.json", json_text(transformers_classifier(), 2)},
            {"preprocessor_config.json", json_text(processor(), 2)}};
  }

 private:
  [[noreturn]] void refuse(const char* problem) const {
    throw InputError(fmt::format("the model in {} {}\n{}", model_.file.string(), problem,
                                 model_.layout.has_tokens()
                                     ? "use gputrain generate, or load that file with safetensors"
                                     : "export it with --onnx"));
  }

  // Returns the model's options with these further ones, and with our defaults, which may differ from theirs.
  Json options_with(const Json& further) {
    for (const auto& option : further.items())
      config_.set("model.options." + option.key(), json_text(option.value()));
    return option_as_json(parse_yaml(read_settings(config_).model.yaml, {})).value("options", Json::object());
  }

  bool has_fixed_size() const { return !hub_.size_key.empty(); }
  Json input_sides() const {
    return model_.layout.input.h == model_.layout.input.w
               ? Json(model_.layout.input.h)
               : Json{model_.layout.input.h, model_.layout.input.w};
  }
  ImageRule image_rule() const {
    return image_rule_of(model_.schema)
        .value_or(ImageRule{
            .size = {model_.layout.input.h, model_.layout.input.w}, .crop_fraction = 1, .squashes = true});
  }

  Json language_model(const Json& language_keys) {
    Json json{{"architectures", Json::array({hub_.classes.front()})}, {"model_type", hub_.type}};
    json.update(options_with({{"vocab_size", model_.layout.output.c}}));
    json.update(language_keys);
    // transformers would take its own default for a key that the model does without.
    for (const auto& entry : hub_.defaults) json.emplace(entry.first, nullptr);
    for (const auto& [name, key] : hub_.repeated_keys) json[name] = json.at(key).get<int>();
    if (hub_.has_key("num_key_value_heads"))
      json.emplace("num_key_value_heads", json["num_attention_heads"].get<int>());
    if (!hub_.has_key("rope_scaling")) return json;
    respell_rotary(json);
    json.emplace("rope_theta", nn::Rotary().base);
    Json& rope = json["rope_scaling"];
    rope.emplace("rope_type", rope.value("type", rope.contains("factor") ? "linear" : "default"));
    rope.erase("type");
    if (rope["rope_type"] == "default") rope = nullptr;
    // Version 4 of transformers takes Phi's scaling only in this spelling.
    if (rope.is_object() && rope["rope_type"] == "longrope") {
      rope.erase("rope_type");
      rope["type"] = "longrope";
    }
    return json;
  }

  Json timm_model() {
    const nn::Shape& input = model_.layout.input;
    const ImageRule rule = image_rule();
    Json json{{"architecture", hub_.type},
              {"num_classes", model_.layout.output.c},
              {"model_args",
               has_fixed_size() ? options_with({{hub_.size_key, input_sides()}, {hub_.channels_key, input.c}})
                                : Json{{"in_chans", input.c}}},
              {"pretrained_cfg",
               {{"input_size", {input.c, input.h, input.w}},
                {"fixed_input_size", has_fixed_size()},
                {"interpolation", rule.is_bicubic ? "bicubic" : "bilinear"},
                {"crop_pct", rule.crop_fraction},
                {"crop_mode", rule.squashes ? "squash" : "center"},
                {"mean", model_.inputs.mean},
                {"std", model_.inputs.std},
                {"num_classes", model_.layout.output.c}}}};
    if (const auto& names = model_.schema.output_names(); !names.empty()) json["label_names"] = names;
    return json;
  }

  Json transformers_classifier() {
    Json json{{"architectures", Json::array({hub_.classes.front()})},
              {"model_type", hub_.type},
              {"num_channels", model_.layout.input.c},
              {"problem_type", targets_ == nn::TargetKind::labels ? "multi_label_classification"
                                                                  : "single_label_classification"}};
    json.update(options_with(has_fixed_size() ? Json{{hub_.size_key, input_sides()}} : Json::object()));
    SortedJson labels;
    for (int label = 0; label < model_.layout.output.c; ++label)
      labels[std::to_string(label)] = model_.schema.class_name(label);
    json["id2label"] = labels;
    return json;
  }

  Json processor() const {
    const ImageRule rule = image_rule();
    const Json sides{{"height", model_.layout.input.h}, {"width", model_.layout.input.w}};
    Json json{{"image_processor_type", has_fixed_size() ? "ViTImageProcessor" : "ConvNextImageProcessor"},
              {"resample", rule.is_bicubic ? 3 : 2},  // These are Pillow's numbers for the filters.
              {"image_mean", model_.inputs.mean},
              {"image_std", model_.inputs.std}};
    // ConvNextImageProcessor squashes only pictures of 384 pixels or more, and ViTImageProcessor any.
    if (rule.squashes && rule.crop_fraction == 1)
      json.update({{"image_processor_type", "ViTImageProcessor"}, {"size", sides}});
    else if (rule.squashes || rule.size.h != rule.size.w)
      refuse("resizes its pictures in a way that the files of transformers cannot state");
    else if (!has_fixed_size())
      json.update({{"size", {{"shortest_edge", rule.size.h}}}, {"crop_pct", rule.crop_fraction}});
    else
      json.update({{"size", {{"shortest_edge", std::lround(rule.size.h / rule.crop_fraction)}}},
                   {"do_center_crop", true},
                   {"crop_size", sides}});
    return json;
  }

  const StoredModel& model_;
  const nn::HubFormat& hub_;
  nn::TargetKind targets_;
  Config config_;
};

}  // namespace

TextFiles describe_for_hub(const StoredModel& model, const Settings& settings, const Json& language_keys) {
  return HubConfigs(model, settings).describe(language_keys);
}

}  // namespace gputrain
