// Describes the image classifiers that timm and transformers publish.
#include <algorithm>
#include <cmath>

#include "nn/models/builtin.hpp"
#include "nn/models/vit.hpp"
#include "runtime/config/published_model.hpp"
#include "runtime/config/settings_types.hpp"

namespace gputrain {
namespace {

struct Classifier {
  Json model;  // The `model` section of a config.
  int classes = 0;
  Json labels;
  ImageRule rule;
  Moments moments;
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
  const std::string architecture = config.at("architecture");
  const std::vector<nn::BuiltinModel>& builtins = nn::builtin_models();
  const auto builtin = std::ranges::find(builtins, architecture, &nn::BuiltinModel::name);
  if (builtin == builtins.end() || builtin->library != nn::Library::timm)
    published.refuse("the architecture " + architecture);
  const bool is_vit = architecture.starts_with("vit_") || architecture.starts_with("deit_");
  Json model{{"name", architecture}};
  const Json arguments = config.value("model_args", Json::object());
  for (const auto& argument : arguments.items()) {
    if (is_vit && std::ranges::count(nn::timm_vit_keys(), argument.key()) > 0)
      model["options"][argument.key()] = argument.value();
    else if (argument.key() != "num_classes" && argument.key() != "in_chans")
      published.require(config, "model_args", {});
  }
  // Older files have the preprocessing at the top.
  const Json& data = config.contains("pretrained_cfg") ? config["pretrained_cfg"] : config;
  published.require(config, "global_pool", {is_vit ? "token" : "avg"});
  published.require(data, "crop_mode", {"center", "squash"});
  published.require(data, "interpolation", {"bilinear", "bicubic"});
  int size = data.at("input_size").at(1);
  published.require(data, "input_size", {Json{3, size, size}, Json{1, size, size}});
  if (arguments.contains("img_size")) {
    const Json& stated = arguments["img_size"];
    size = stated.is_array() ? stated.at(0) : stated;
    published.require(arguments, "img_size", {size, Json{size, size}});
  }
  return {model,
          config.value("num_classes", data.value("num_classes", 0)),
          config.value("label_names", Json()),
          {.size = {size, size},
           .crop_fraction = optional_at<double>(data, "crop_pct").value_or(0.875),
           .is_bicubic = data.value("interpolation", "bicubic") == "bicubic",
           .squashes = data.value("crop_mode", Json()) == "squash"},
          {data.at("mean"), data.at("std")}};
}

constexpr int pillow_bilinear = 2;
constexpr int pillow_bicubic = 3;

// Reads what all classifiers of transformers have in common. `family` starts the names of the processor's
// classes.
Classifier from_transformers(const PublishedModel& published, const Json& processor,
                             const std::string& family) {
  published.require(published.config(), "problem_type", {"single_label_classification"});
  for (const char* key : {"do_resize", "do_rescale", "do_normalize"})
    published.require(processor, key, {true});
  published.require(processor, "rescale_factor", {1.0 / 255});
  for (const char* key : {"image_processor_type", "feature_extractor_type"})
    published.require(
        processor, key,
        {family + "ImageProcessor", family + "ImageProcessorFast", family + "FeatureExtractor"});
  published.require(processor, "resample", {pillow_bilinear, pillow_bicubic});
  const Json labels = published.config().value("id2label", Json());
  return {.classes =
              labels.is_null() ? published.config().value("num_labels", 2) : static_cast<int>(labels.size()),
          .labels = labels};
}

// ViTImageProcessor squashes a picture to `size`.
void read_vit_processor(const PublishedModel& published, const Json& processor, int size,
                        Classifier& classifier) {
  published.require(processor, "size", {size, Json{size, size}, Json{{"height", size}, {"width", size}}});
  published.require(processor, "do_center_crop", {false});
  classifier.rule = {.size = {size, size},
                     .crop_fraction = 1,
                     .is_bicubic = processor.value("resample", pillow_bilinear) == pillow_bicubic,
                     .squashes = true};
  const std::vector<double> halves(published.config().value("num_channels", 3) == 1 ? 1 : 3, 0.5);
  classifier.moments = {processor.value("image_mean", halves), processor.value("image_std", halves)};
}

Classifier from_transformers_resnet(const PublishedModel& published) {
  const Json& config = published.config();
  if (published.type() != "resnet") published.refuse("the architecture " + published.type());
  published.require_plain({"ResNetForImageClassification"});
  published.require(config, "hidden_act", {"relu"});
  const Json processor = published.read("preprocessor_config.json");
  const bool has_vit_processor = processor.value("image_processor_type", "").starts_with("ViT");
  Classifier classifier = from_transformers(published, processor, has_vit_processor ? "ViT" : "ConvNext");
  classifier.model = {{"name", "transformers_resnet"},
                      {"options", pick(config, {"layer_type", "embedding_size", "hidden_sizes", "depths",
                                                "downsample_in_first_stage", "downsample_in_bottleneck"})}};
  if (has_vit_processor) {
    read_vit_processor(published, processor, processor.at("size").at("height"), classifier);
    return classifier;
  }
  const int size =
      processor.at("size").is_object() ? processor["size"].at("shortest_edge") : processor["size"];
  const bool squashes = size >= 384;
  classifier.rule = {
      .size = {size, size},
      .crop_fraction = squashes ? 1 : optional_at<double>(processor, "crop_pct").value_or(0.875),
      .is_bicubic = processor.value("resample", pillow_bicubic) == pillow_bicubic,
      .rounds_offset_down = true,
      .squashes = squashes};
  classifier.moments = {processor.at("image_mean"), processor.at("image_std")};
  return classifier;
}

// A model that was saved without its processor gets the defaults of ViTImageProcessor.
Classifier from_transformers_vit(const PublishedModel& published) {
  const Json& config = published.config();
  published.require_plain({"ViTForImageClassification", "ViTModel"});
  published.require(config, "num_channels", {1, 3});
  const Json processor = published.read_if_present("preprocessor_config.json");
  Classifier classifier = from_transformers(published, processor, "ViT");
  classifier.model = {{"name", "transformers_vit"}, {"options", pick(config, nn::transformers_vit_keys())}};
  const Json sides = config.value("image_size", Json(224));
  const int size = sides.is_array() ? sides.at(0) : sides;
  published.require(config, "image_size", {size, Json{size, size}});
  read_vit_processor(published, processor, size, classifier);
  return classifier;
}

}  // namespace

Json describe_classifier(const PublishedModel& published) {
  const Classifier model = published.config().contains("architecture") ? from_timm(published)
                           : published.type() == "vit"                 ? from_transformers_vit(published)
                                                                       : from_transformers_resnet(published);
  const ImageRule& rule = model.rule;
  const int side = rule.size.h;
  if (side < 1 || side > ImageRule::max_side || !(rule.crop_fraction >= 0.1 && rule.crop_fraction <= 1) ||
      model.classes > max_classes)
    published.refuse("an input size, a crop or a number of classes that is out of range");
  // Both libraries round the scaled side down, so the fraction is made to give a whole side.
  Json resize{{"size", side},
              {"crop_fraction", side / std::floor(side / rule.crop_fraction)},
              {"filter", rule.is_bicubic ? "bicubic" : "bilinear"}};
  if (rule.rounds_offset_down) resize["crop_offset"] = "down";
  if (rule.squashes) resize["crop_mode"] = "squash";
  return {
      {"model", json_text(model.model)},
      {"input_shape", {model.moments.mean.size(), side, side}},
      {"output_shape", {std::max(model.classes, 1)}},
      {"inputs_are_bytes", true},
      {"normalize", {{"mean", model.moments.mean}, {"std", model.moments.std}}},
      {"data",
       {{"format", "images"}, {"class_names", names_in(model.labels, model.classes)}, {"resize", resize}}}};
}

}  // namespace gputrain
