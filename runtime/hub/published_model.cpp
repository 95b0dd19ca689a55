#include "runtime/hub/published_model.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>

#include "nn/models/builtin.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/schema.hpp"
#include "runtime/data/transformed.hpp"

namespace gputrain {
namespace {

// Returns the name of the built-in model. A model that only lends its weights may be of any family, and is
// then described like a ResNet.
std::string find_model(const PublishedModel& published) {
  const bool is_of_timm = published.config().contains("architecture");
  const std::string type = published.config().value(is_of_timm ? "architecture" : "model_type",
                                                    "that its config.json does not name");
  for (const std::string& name : nn::model_table().names()) {
    const nn::HubFormat& hub = nn::model_table().at(name).hub;
    if (is_of_timm ? hub.library == nn::Library::timm && name == type
                   : hub.library == nn::Library::transformers && hub.type == type)
      return name;
  }
  published.fail_unless_lending("the architecture " + type);
  return is_of_timm ? "resnet50" : "transformers_resnet";
}

// Version 5 of transformers has a map of rotary settings for each type of layer.
void separate_local_rotary(const PublishedModel& published, Json& options) {
  const Json by_type = options.value("rope_parameters", Json::object());
  const Json local = optional_at<Json>(by_type, "sliding_attention").value_or(Json::object());
  published.require(local, "rope_type", {"default"});
  if (local.contains("rope_theta")) options["rope_local_base_freq"] = local["rope_theta"];
  options["rope_parameters"] = optional_at<Json>(by_type, "full_attention").value_or(Json::object());
}

Json describe_language_model(const PublishedModel& published, const std::string& name) {
  const nn::HubFormat& hub = nn::model_table().at(name).hub;
  Json model = published.model_section(name);
  Json& options = model["options"];
  published.require(published.config(), "is_causal", {true});
  if (hub.has_key("rope_scaling")) {
    // transformers prefers the earlier spelling if a file has both.
    if (options.contains("rope_scaling")) options.erase("rope_parameters");
    if (hub.has_key("rope_local_base_freq")) separate_local_rotary(published, options);
    respell_rotary(options);
    Json& rope = options["rope_scaling"];
    for (const char* key : {"rope_type", "type"}) {
      if (rope.value(key, Json()) == Json("su"))
        rope[key] = "longrope";  // The first files of Phi-3 call it so.
      published.require(rope, key, {"default", "linear", "llama3", "longrope"});
    }
    if (hub.has_key("partial_rotary_factor"))
      options.update(pick(rope, {"partial_rotary_factor"}));
    else
      published.require(rope, "partial_rotary_factor", {1});
    rope.erase("partial_rotary_factor");
  }
  const int context = std::min(options.value(hub.context_key, nn::TokenLimits::usual_context),
                               nn::TokenLimits::usual_context);
  return {{"model", json_text(model)},
          {"input_shape", {1, 1, context}},
          {"output_shape", {options.at("vocab_size"), 1, context}},
          {"data", {{"format", "tokens"}, {"tokens", {{"end_token", nullptr}}}}}};
}

}  // namespace

PublishedModel::PublishedModel(const ModelFiles& files, bool is_for_weights_alone)
    : files_(files), is_for_weights_alone_(is_for_weights_alone), config_(read("config.json")) {
  for (const std::string& name : nn::model_table().names()) {
    const nn::HubFormat& hub = nn::model_table().at(name).hub;
    if (hub.wrapper_type.empty() || config_.value("model_type", Json()) != Json(hub.wrapper_type)) continue;
    Json inner = config_.at("text_config");
    inner.update(pick(config_, {"quantization_config", "auto_map", "tie_word_embeddings"}));
    inner["model_type"] = hub.type;
    config_ = std::move(inner);
  }
}

Json PublishedModel::read(const std::string& file) const {
  std::optional<Json> json = parse_json(read_file(files_.locate(file), file, 64 << 20));
  if (!json || !json->is_object())
    throw InputError(fmt::format("{} of {} is not a JSON object\ncopy it again", file, files_.name));
  return *std::move(json);
}

void PublishedModel::fail_unless_lending(const std::string& what) const {
  if (is_for_weights_alone_) return;
  throw InputError(fmt::format(
      "{} has {}, which gputrain does not support\ndocs/pretrained.md lists the models that it does",
      files_.name, printable(what)));
}

void PublishedModel::require(const Json& object, const std::string& key,
                             const std::vector<Json>& supported) const {
  if (object.contains(key) && !object[key].is_null() && std::ranges::count(supported, object[key]) == 0)
    fail_unless_lending(fmt::format("{}: {}", key, json_text(object[key]).substr(0, 200)));
}

Json PublishedModel::model_section(const std::string& name) const {
  const nn::HubFormat& hub = nn::model_table().at(name).hub;
  for (const auto& [key, supported] : hub.supported) {
    const Json stated = config_.value(key, Json());
    // A list has a value for each layer.
    for (const Json& value : stated.is_array() ? stated : Json::array({stated}))
      require({{key, value}}, key, Json::parse(supported));
  }
  Json stated = config_;
  if (hub.library == nn::Library::timm) {
    stated = config_.value("model_args", Json::object());
    for (const auto& argument : stated.items()) {
      if (!hub.has_key(argument.key()) && argument.key() != "num_classes" && argument.key() != "in_chans")
        require(config_, "model_args", {});
    }
  } else {
    const auto lists = transformed(hub.classes, [](const std::string& one) { return Json::array({one}); });
    require(config_, "architectures", lists);
    for (const char* key : {"quantization_config", hub.has_unused_code ? "" : "auto_map", "pruned_heads"})
      require(config_, key, {Json::object()});
    require(config_, "add_cross_attention", {false});
  }
  Json options = pick(stated, hub.keys);
  for (const auto& [key, value] : hub.defaults) {
    if (!stated.contains(key)) options[key] = Json::parse(value);
  }
  for (const auto& [alias, key] : hub.key_aliases) {
    if (stated.contains(alias)) options[key] = stated[alias];
  }
  return options.empty() && hub.library == nn::Library::timm ? Json{{"name", name}}
                                                             : Json{{"name", name}, {"options", options}};
}

void respell_rotary(Json& options) {
  Json rope = options.value("rope_scaling", Json::object());
  rope.update(options.value("rope_parameters", Json::object()));
  options.update(pick(rope, {"rope_theta"}));
  rope.erase("rope_theta");
  options.erase("rope_parameters");
  options["rope_scaling"] = rope;
}

Json describe_published_model(const ModelFiles& files, bool is_for_weights_alone) try {
  const PublishedModel published(files, is_for_weights_alone);
  const Json unscaled{{"mean", {0}}, {"std", {1}}};
  Json description{
      {"version", 1},
      {"loss", "cross_entropy"},
      {"inputs_are_bytes", false},
      {"normalize", unscaled},
      {"normalize_targets", unscaled},
      {"data",
       {{"rules", DataRules::current}, {"class_names", Json::array()}, {"target_columns", Json::array()}}}};
  const std::string name = find_model(published);
  description.update((nn::model_table().at(name).classes == 0 ? describe_language_model
                                                              : describe_classifier)(published, name),
                     /*merge_objects=*/true);
  return description;
} catch (const Json::exception& error) {
  throw InputError(
      fmt::format("the configuration of {} lacks a value, or has one of the wrong type: {}\nsave it again "
                  "with timm or transformers",
                  files.name, printable(error.what())));
}

}  // namespace gputrain
