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

[[noreturn]] void refuse_for_hub(const StoredModel& model, const char* problem) {
  throw InputError(fmt::format("the model in {} {}\n{}", model.file.string(), problem,
                               model.layout.has_tokens()
                                   ? "use gputrain generate, or load that file with safetensors"
                                   : "export it with --onnx"));
}

// Returns the model's options with these further ones, and with our defaults, which may differ from theirs.
Json options_with(const Settings& settings, const Json& further) {
  Config config = settings.config;
  for (const auto& option : further.items())
    config.set("model.options." + option.key(), json_text(option.value()));
  return option_as_json(parse_yaml(read_settings(config).model.yaml, {})).value("options", Json::object());
}

Json sides_of(const nn::Shape& input) { return input.h == input.w ? Json(input.h) : Json{input.h, input.w}; }

ImageRule image_rule_for_hub(const StoredModel& model) {
  const nn::Shape& input = model.layout.input;
  const ImageRule rule =
      image_rule_of(model.schema)
          .value_or(ImageRule{.size = {input.h, input.w}, .crop_fraction = 1, .squashes = true});
  if (rule.levels)
    refuse_for_hub(model, "stretches pictures of over 8 bits, which neither transformers nor timm does");
  if (!rule.squashes && rule.size.h != rule.size.w)
    refuse_for_hub(model, "crops its pictures to an oblong, which neither transformers nor timm does alike");
  return rule;
}

// We round the side to which a picture is resized, and timm and transformers round it down.
double crop_pct_of(const ImageRule& rule) {
  const double side = rule.size.h / rule.crop_fraction;
  return std::floor(side) == std::round(side) ? rule.crop_fraction : rule.size.h / (std::round(side) + 0.5);
}

Json language_config(const StoredModel& model, const Settings& settings, const Json& language_keys) {
  const nn::HubFormat& hub = settings.model.hub;
  Json json{{"architectures", Json::array({hub.classes.front()})}, {"model_type", hub.type}};
  json.update(options_with(settings, {{"vocab_size", model.layout.output.c}}));
  json.update(language_keys);
  // transformers would take its own default for a key that the model does without.
  for (const auto& entry : hub.defaults) json.emplace(entry.first, nullptr);
  for (const auto& [name, key] : hub.repeated_keys) json[name] = json.at(key).get<int>();
  if (hub.has_key("num_key_value_heads"))
    json.emplace("num_key_value_heads", json["num_attention_heads"].get<int>());
  if (!hub.has_key("rope_scaling")) return json;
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

Json timm_config(const StoredModel& model, const Settings& settings) {
  const nn::HubFormat& hub = settings.model.hub;
  const bool has_fixed_size = !hub.size_key.empty();
  const nn::Shape& input = model.layout.input;
  const ImageRule rule = image_rule_for_hub(model);
  Json json{{"architecture", hub.type},
            {"num_classes", model.layout.output.c},
            {"model_args", has_fixed_size ? options_with(settings, {{hub.size_key, sides_of(input)},
                                                                    {hub.channels_key, input.c}})
                                          : Json{{"in_chans", input.c}}},
            {"pretrained_cfg",
             {{"input_size", {input.c, input.h, input.w}},
              {"fixed_input_size", has_fixed_size},
              {"interpolation", rule.is_bicubic ? "bicubic" : "bilinear"},
              {"crop_pct", crop_pct_of(rule)},
              {"crop_mode", rule.squashes ? "squash" : "center"},
              {"mean", model.inputs.mean},
              {"std", model.inputs.std},
              {"num_classes", model.layout.output.c}}}};
  if (const auto& names = model.schema.output_names(); !names.empty()) json["label_names"] = names;
  // timm ignores this key of transformers. With it, gputrain does not take the labels for classes.
  if (settings.train.objective.targets == nn::TargetKind::labels)
    json["problem_type"] = "multi_label_classification";
  return json;
}

Json classifier_config(const StoredModel& model, const Settings& settings) {
  const nn::HubFormat& hub = settings.model.hub;
  const bool is_multi_label = settings.train.objective.targets == nn::TargetKind::labels;
  Json json{{"architectures", Json::array({hub.classes.front()})},
            {"model_type", hub.type},
            {"num_channels", model.layout.input.c},
            {"problem_type", is_multi_label ? "multi_label_classification" : "single_label_classification"}};
  json.update(options_with(
      settings, hub.size_key.empty() ? Json::object() : Json{{hub.size_key, sides_of(model.layout.input)}}));
  SortedJson labels;
  for (int label = 0; label < model.layout.output.c; ++label)
    labels[std::to_string(label)] = model.schema.class_name(label);
  json["id2label"] = labels;
  return json;
}

Json processor_config(const StoredModel& model, bool has_fixed_size) {
  const ImageRule rule = image_rule_for_hub(model);
  const Json sides{{"height", model.layout.input.h}, {"width", model.layout.input.w}};
  Json json{{"image_processor_type", has_fixed_size ? "ViTImageProcessor" : "ConvNextImageProcessor"},
            {"resample", rule.is_bicubic ? 3 : 2},  // These are Pillow's numbers for the filters.
            {"image_mean", model.inputs.mean},
            {"image_std", model.inputs.std}};
  // ConvNextImageProcessor always crops below 384 pixels, and always squashes from there on.
  if (rule.squashes && rule.crop_fraction == 1)
    json.update({{"image_processor_type", "ViTImageProcessor"}, {"size", sides}});
  else if (rule.squashes)
    refuse_for_hub(model, "resizes its pictures in a way that the files of transformers cannot state");
  else if (!has_fixed_size && rule.size.h < 384)
    json.update({{"size", {{"shortest_edge", rule.size.h}}}, {"crop_pct", crop_pct_of(rule)}});
  else
    json.update({{"image_processor_type", "ViTImageProcessor"},
                 {"size", {{"shortest_edge", std::lround(rule.size.h / rule.crop_fraction)}}},
                 {"do_center_crop", true},
                 {"crop_size", sides}});
  return json;
}

}  // namespace

TextFiles describe_for_hub(const StoredModel& model, const Settings& settings, const Json& language_keys) {
  const nn::HubFormat& hub = settings.model.hub;
  if (hub.library == nn::Library::none)
    refuse_for_hub(model, "is of no family that transformers or timm has");
  if (model.has_scaled_targets)
    refuse_for_hub(model,
                   "is a regression, whose targets' scale the files of transformers and timm cannot state");
  if (!model.layout.has_tokens() && model.layout.input_type != nn::DType::u8)
    refuse_for_hub(model, "scales its inputs in a way that the files of transformers and timm cannot state");
  if (model.layout.has_tokens())
    return {{"config.json", json_text(language_config(model, settings, language_keys), 2)}};
  if (hub.library == nn::Library::timm) return {{"config.json", json_text(timm_config(model, settings), 2)}};
  return {{"config.json", json_text(classifier_config(model, settings), 2)},
          {"preprocessor_config.json", json_text(processor_config(model, !hub.size_key.empty()), 2)}};
}

}  // namespace gputrain
