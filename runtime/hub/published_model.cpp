#include "runtime/hub/published_model.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <cmath>

#include "nn/models/builtin.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/schema.hpp"
#include "runtime/data/transformed.hpp"
#include "runtime/formats/image.hpp"

namespace gputrain {
namespace {

// A published model's config.json, with the checks that its readers share.
class PublishedModel {
 public:
  // Of a model that wraps a language model, it takes only that.
  PublishedModel(const ModelFiles& files, bool is_for_weights_alone)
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

  const Json& config() const { return config_; }

  Json read(const std::string& file) const {
    std::optional<Json> json = parse_json(read_file(files_.locate(file), file, 64 << 20));
    if (!json || !json->is_object())
      throw InputError(fmt::format("{} of {} is not a JSON object\ncopy it again", file, files_.name));
    return *std::move(json);
  }

  Json read_if_present(const std::string& file) const {
    return files_.has(file) ? read(file) : Json::object();
  }

  // Throws InputError for something that gputrain does not have, unless the model only lends its weights.
  void fail_unless_lending(const std::string& what) const {
    if (is_for_weights_alone_) return;
    throw InputError(fmt::format(
        "{} has {}, which gputrain does not support\ndocs/pretrained.md lists the models that it does",
        files_.name, printable(what)));
  }

  // Refuses a key that would change the result. An absent key is fine.
  void require(const Json& object, const std::string& key, const std::vector<Json>& supported) const {
    if (object.contains(key) && !object[key].is_null() && std::ranges::count(supported, object[key]) == 0)
      fail_unless_lending(fmt::format("{}: {}", key, json_text(object[key]).substr(0, 200)));
  }

  // Returns the `model` section that builds the same model, and refuses a file that it would not reproduce.
  Json model_section(const std::string& name) const {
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

 private:
  const ModelFiles& files_;
  bool is_for_weights_alone_;
  Json config_;
};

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

struct Classifier {
  int classes = 0;
  Json labels;
  ImageRule rule;
  Normalization normalization;
};

// Names may come as a list, or as a map from each number. They count only if every class has one.
std::vector<std::string> names_in(const Json& labels, int classes) {
  std::vector<std::string> names;
  for (int i = 0; i < classes && std::ssize(labels) == classes; ++i)
    names.push_back(labels.is_array() ? labels.at(i) : labels.at(std::to_string(i)));
  return names;
}

Classifier from_timm(const PublishedModel& published) {
  const Json& config = published.config();
  const Json arguments = config.value("model_args", Json::object());
  // Older files have the preprocessing at the top.
  const Json& data = config.contains("pretrained_cfg") ? config["pretrained_cfg"] : config;

  published.require(data, "crop_mode", {"center", "squash"});
  published.require(data, "interpolation", {"bilinear", "bicubic"});
  int size = data.at("input_size").at(1);
  published.require(data, "input_size", {Json{3, size, size}, Json{1, size, size}});
  if (arguments.contains("img_size")) {
    const Json& stated = arguments["img_size"];
    size = stated.is_array() ? stated.at(0) : stated;
    published.require(arguments, "img_size", {size, Json{size, size}});
  }
  return {config.value("num_classes", data.value("num_classes", 0)),
          config.value("label_names", Json()),
          {.size = {size, size},
           .crop_fraction = optional_at<double>(data, "crop_pct").value_or(0.875),
           .is_bicubic = data.value("interpolation", "bicubic") == "bicubic",
           .squashes = data.value("crop_mode", Json()) == "squash"},
          {data.at("mean"), data.at("std")}};
}

constexpr int pillow_bilinear = 2;
constexpr int pillow_bicubic = 3;

// A model that has an option for its input's size takes only that size, and uses ViTImageProcessor, which
// squashes a picture. If such a model was saved without its processor, it gets the processor's defaults.
Classifier from_transformers(const PublishedModel& published, const std::string& size_key) {
  const Json& config = published.config();
  const char* file = "preprocessor_config.json";
  const Json processor = size_key.empty() ? published.read(file) : published.read_if_present(file);
  const bool has_vit_processor =
      !size_key.empty() || processor.value("image_processor_type", "").starts_with("ViT");
  const std::string prefix = has_vit_processor ? "ViT" : "ConvNext";
  for (const char* key : {"do_resize", "do_rescale", "do_normalize"})
    published.require(processor, key, {true});
  published.require(processor, "rescale_factor", {1.0 / 255});
  for (const char* key : {"image_processor_type", "feature_extractor_type"})
    published.require(
        processor, key,
        {prefix + "ImageProcessor", prefix + "ImageProcessorFast", prefix + "FeatureExtractor"});
  published.require(processor, "resample", {pillow_bilinear, pillow_bicubic});
  const bool is_bicubic =
      processor.value("resample", has_vit_processor ? pillow_bilinear : pillow_bicubic) == pillow_bicubic;
  const Json labels = config.value("id2label", Json());
  const int classes = labels.is_null() ? config.value("num_labels", 2) : static_cast<int>(labels.size());
  if (!has_vit_processor) {
    const int size =
        processor.at("size").is_object() ? processor["size"].at("shortest_edge") : processor["size"];
    const bool squashes = size >= 384;
    return {classes,
            labels,
            {.size = {size, size},
             .crop_fraction = squashes ? 1 : optional_at<double>(processor, "crop_pct").value_or(0.875),
             .is_bicubic = is_bicubic,
             .rounds_offset_down = true,
             .squashes = squashes},
            {processor.at("image_mean"), processor.at("image_std")}};
  }
  const Json sides = size_key.empty() ? processor.at("size").at("height") : config.value(size_key, Json(224));
  const int size = sides.is_array() ? sides.at(0) : sides;
  published.require(config, size_key, {size, Json{size, size}});
  published.require(processor, "size", {size, Json{size, size}, Json{{"height", size}, {"width", size}}});
  published.require(processor, "do_center_crop", {false});
  const std::vector<double> halves(config.value("num_channels", 3) == 1 ? 1 : 3, 0.5);
  return {classes,
          labels,
          {.size = {size, size}, .crop_fraction = 1, .is_bicubic = is_bicubic, .squashes = true},
          {processor.value("image_mean", halves), processor.value("image_std", halves)}};
}

// Returns what is particular to a classifier of pictures in its description.
Json describe_classifier(const PublishedModel& published, const std::string& name) {
  const nn::HubFormat& hub = nn::model_table().at(name).hub;
  const Json section = published.model_section(name);
  Classifier model =
      hub.library == nn::Library::timm ? from_timm(published) : from_transformers(published, hub.size_key);
  const Json has_labels = "multi_label_classification";
  published.require(published.config(), "problem_type", {"single_label_classification", has_labels});
  ImageRule& rule = model.rule;
  const int side = rule.size.h;
  if (!rule.is_in_range() || model.classes > max_classes)
    published.fail_unless_lending("an input size, a crop or a number of classes that is out of range");
  // Both libraries round the scaled side down, so the fraction is made to give a whole side.
  rule.crop_fraction = side / std::floor(side / rule.crop_fraction);
  return {{"model", json_text(section)},
          {"loss", published.config().value("problem_type", Json()) == has_labels ? "bce" : "cross_entropy"},
          {"input_shape", {model.normalization.mean.size(), side, side}},
          {"output_shape", {std::max(model.classes, 1)}},
          {"inputs_are_bytes", true},
          {"normalize", model.normalization},
          {"data",
           {{"format", "images"}, {"class_names", names_in(model.labels, model.classes)}, {"resize", rule}}}};
}

}  // namespace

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
