#include "runtime/config/published_model.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>

#include "runtime/base/text.hpp"
#include "runtime/config/encoding.hpp"

namespace gputrain {

Json PublishedModel::read(const std::string& file) const {
  std::optional<Json> json = parse_json(read_file(files_.locate(file), file, 64 << 20));
  if (!json || !json->is_object())
    throw InputError(fmt::format("{} of {} is not a JSON object\ncopy it again", file, files_.name));
  return *std::move(json);
}

void PublishedModel::refuse(const std::string& what) const {
  if (is_for_weights_alone_) return;
  throw InputError(fmt::format(
      "{} has {}, which gputrain does not support\ndocs/pretrained.md lists the models that it does",
      files_.name, printable(what)));
}

void PublishedModel::require(const Json& object, const std::string& key,
                             const std::vector<Json>& supported) const {
  if (object.contains(key) && !object[key].is_null() && std::ranges::count(supported, object[key]) == 0)
    refuse(fmt::format("{}: {}", key, json_text(object[key]).substr(0, 200)));
}

void PublishedModel::require_plain(const std::vector<std::string>& classes) const {
  std::vector<Json> lists;
  lists.reserve(classes.size());
  for (const std::string& name : classes) lists.push_back(Json::array({name}));
  require(config_, "architectures", lists);
  for (const char* key : {"quantization_config", "auto_map", "pruned_heads"})
    require(config_, key, {Json::object()});
  require(config_, "add_cross_attention", {false});
}

Json pick(const Json& object, const std::vector<std::string>& keys) {
  Json picked = Json::object();
  for (const std::string& key : keys) {
    if (object.contains(key) && !object[key].is_null()) picked[key] = object[key];
  }
  return picked;
}

Json describe_published_model(const ModelFiles& files, bool is_for_weights_alone) try {
  const PublishedModel published(files, is_for_weights_alone);
  const Json unscaled{{"mean", {0}}, {"std", {1}}};
  Json description{{"version", 1},
                   {"loss", "cross_entropy"},
                   {"inputs_are_bytes", false},
                   {"normalize", unscaled},
                   {"normalize_targets", unscaled},
                   {"data",
                    {{"rules", DataRules::current},
                     {"class_names", Json::array()},
                     {"resize", nullptr},
                     {"channels_last", false},
                     {"columns", Json::array()},
                     {"target_columns", Json::array()},
                     {"missing", "error"}}}};
  description.update(
      (is_language_model(published) ? describe_language_model : describe_classifier)(published),
      /*merge_objects=*/true);
  return description;
} catch (const Json::exception& error) {
  throw InputError(
      fmt::format("the configuration of {} lacks a value, or has one of the wrong type: {}\nsave it again "
                  "with timm or transformers",
                  files.name, printable(error.what())));
}

}  // namespace gputrain
