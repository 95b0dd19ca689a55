#include "runtime/config/published_model.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>

#include "nn/models/builtin.hpp"
#include "runtime/base/text.hpp"
#include "runtime/config/settings_types.hpp"

namespace gputrain {
namespace {

struct Classifier {
  Json model;  // The `model` section of a config.
  int classes = 0;
  std::vector<std::string> class_names;
  int size = 0;
  double crop_fraction = 1;
  bool is_bicubic = false, rounds_offset_down = false;
  Moments moments;
};

class PublishedModel {
 public:
  PublishedModel(std::string name, const std::function<fs::path(const std::string&)>& locate,
                 bool is_for_weights_alone)
      : name_(std::move(name)),
        locate_(locate),
        is_for_weights_alone_(is_for_weights_alone),
        config_(read("config.json")) {}

  Json describe() const {
    const Classifier model = config_.contains("architecture") ? from_timm() : from_transformers();
    if (model.size < 1 || model.size > 4096 || !(model.crop_fraction >= 0.1 && model.crop_fraction <= 1) ||
        model.classes > max_classes)
      refuse("an input size, a crop or a number of classes that is out of range");
    // Both libraries round the scaled side down, so the fraction is made to give a whole side.
    Json resize{{"size", model.size},
                {"crop_fraction", model.size / std::floor(model.size / model.crop_fraction)},
                {"filter", model.is_bicubic ? "bicubic" : "bilinear"}};
    if (model.rounds_offset_down) resize["crop_offset"] = "down";
    return {{"version", 1},
            {"model", json_text(model.model)},
            {"loss", "cross_entropy"},
            {"input_shape", {model.moments.mean.size(), model.size, model.size}},
            {"output_shape", {std::max(model.classes, 1)}},
            {"inputs_are_bytes", true},
            {"normalize", {{"mean", model.moments.mean}, {"std", model.moments.std}}},
            {"normalize_targets", {{"mean", {0}}, {"std", {1}}}},
            {"data",
             {{"format", "images"},
              {"rules", DataRules::current},
              {"class_names", model.class_names},
              {"resize", resize},
              {"channels_last", false},
              {"columns", Json::array()},
              {"target_columns", Json::array()},
              {"missing", "error"}}}};
  }

 private:
  Json read(const std::string& file) const {
    std::optional<Json> json = parse_json(read_file(locate_(file), file, 64 << 20));
    if (!json || !json->is_object())
      throw InputError(fmt::format("{} of {} is not a JSON object\ncopy it again", file, name_));
    return *std::move(json);
  }

  void refuse(const std::string& what) const {
    if (is_for_weights_alone_) return;
    throw InputError(fmt::format(
        "{} has {}, which gputrain does not support\ndocs/pretrained.md lists the models that it does", name_,
        printable(what)));
  }

  // Refuses a key that would change the result. An absent key is fine.
  void require(const Json& object, const char* key, const std::vector<Json>& supported) const {
    if (object.contains(key) && !object[key].is_null() && std::ranges::count(supported, object[key]) == 0)
      refuse(fmt::format("{}: {}", key, json_text(object[key]).substr(0, 200)));
  }

  // Names may come as a list, or as a map from each number. They count only if every class has one.
  static std::vector<std::string> names_in(const Json& labels, int classes) {
    std::vector<std::string> names;
    for (int i = 0; i < classes && std::ssize(labels) == classes; ++i)
      names.push_back(labels.is_array() ? labels.at(i) : labels.at(std::to_string(i)));
    return names;
  }

  Classifier from_timm() const {
    const std::string architecture = config_.at("architecture");
    const std::vector<nn::BuiltinModel>& builtins = nn::builtin_models();
    const auto builtin = std::ranges::find(builtins, architecture, &nn::BuiltinModel::name);
    if (builtin == builtins.end() || !builtin->read_options) refuse("the architecture " + architecture);
    // Older files have the preprocessing at the top.
    const Json& data = config_.contains("pretrained_cfg") ? config_["pretrained_cfg"] : config_;
    require(config_, "model_args", {Json::object()});
    require(config_, "global_pool", {"avg"});
    require(data, "crop_mode", {"center"});
    require(data, "interpolation", {"bilinear", "bicubic"});
    const int size = data.at("input_size").at(1);
    require(data, "input_size", {Json{3, size, size}, Json{1, size, size}});
    const int classes = config_.value("num_classes", data.value("num_classes", 0));
    return {{{"name", architecture}},
            classes,
            names_in(config_.value("label_names", Json()), classes),
            size,
            optional_at<double>(data, "crop_pct").value_or(0.875),
            data.value("interpolation", "bicubic") == "bicubic",
            false,
            {data.at("mean"), data.at("std")}};
  }

  Classifier from_transformers() const {
    const std::string type = config_.value("model_type", "that its config.json does not name");
    if (type != "resnet") refuse("the architecture " + type);
    require(config_, "architectures", {Json::array({"ResNetForImageClassification"})});
    require(config_, "hidden_act", {"relu"});
    require(config_, "problem_type", {"single_label_classification"});
    Json options = Json::object();
    for (const char* key : {"layer_type", "embedding_size", "hidden_sizes", "depths",
                            "downsample_in_first_stage", "downsample_in_bottleneck"}) {
      if (config_.contains(key)) options[key] = config_[key];
    }
    const Json data = read("preprocessor_config.json");
    for (const char* key : {"do_resize", "do_rescale", "do_normalize"}) require(data, key, {true});
    require(data, "rescale_factor", {1.0 / 255});
    require(data, "image_processor_type",
            {"ConvNextImageProcessor", "ConvNextImageProcessorFast", "ConvNextFeatureExtractor"});
    constexpr int pillow_bilinear = 2;
    constexpr int pillow_bicubic = 3;
    require(data, "resample", {pillow_bilinear, pillow_bicubic});
    const int size = data.at("size").is_object() ? data["size"].at("shortest_edge") : data["size"];
    if (size >= 384) refuse("a size of 384 or more, to which pictures are squashed");
    const Json labels = config_.value("id2label", Json());
    const int classes = labels.is_null() ? 2 : static_cast<int>(labels.size());
    return {{{"name", "transformers_resnet"}, {"options", options}},
            classes,
            names_in(labels, classes),
            size,
            optional_at<double>(data, "crop_pct").value_or(0.875),
            data.value("resample", pillow_bicubic) == pillow_bicubic,
            true,
            {data.at("image_mean"), data.at("image_std")}};
  }

  std::string name_;
  const std::function<fs::path(const std::string&)>& locate_;
  bool is_for_weights_alone_;
  Json config_;
};

}  // namespace

Json describe_published_model(const std::string& name,
                              const std::function<fs::path(const std::string&)>& locate,
                              bool is_for_weights_alone) try {
  return PublishedModel(name, locate, is_for_weights_alone).describe();
} catch (const Json::exception& error) {
  throw InputError(
      fmt::format("the configuration of {} lacks a value, or has one of the wrong type: {}\nsave it again "
                  "with timm or transformers",
                  name, printable(error.what())));
}

}  // namespace gputrain
