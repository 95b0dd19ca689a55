// Describes the image classifiers that timm and transformers publish.
#include <algorithm>
#include <cmath>

#include "nn/models/builtin.hpp"
#include "runtime/data/schema.hpp"
#include "runtime/formats/image.hpp"
#include "runtime/hub/published_model.hpp"

namespace gputrain {
namespace {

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
  published.require(config, "problem_type", {"single_label_classification"});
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

}  // namespace

Json describe_classifier(const PublishedModel& published, const std::string& name) {
  const nn::HubFormat& hub = nn::model_table().at(name).hub;
  const Json section = published.model_section(name);
  Classifier model =
      hub.library == nn::Library::timm ? from_timm(published) : from_transformers(published, hub.size_key);
  ImageRule& rule = model.rule;
  const int side = rule.size.h;
  if (!rule.is_in_range() || model.classes > max_classes)
    published.fail_unless_lending("an input size, a crop or a number of classes that is out of range");
  // Both libraries round the scaled side down, so the fraction is made to give a whole side.
  rule.crop_fraction = side / std::floor(side / rule.crop_fraction);
  return {{"model", json_text(section)},
          {"input_shape", {model.normalization.mean.size(), side, side}},
          {"output_shape", {std::max(model.classes, 1)}},
          {"inputs_are_bytes", true},
          {"normalize", model.normalization},
          {"data",
           {{"format", "images"}, {"class_names", names_in(model.labels, model.classes)}, {"resize", rule}}}};
}

}  // namespace gputrain
