// Reads the config.json that timm or transformers saves beside a model's weights.
#pragma once

#include <functional>

#include "runtime/base/files.hpp"
#include "runtime/base/json.hpp"

namespace gputrain {

// The files of a model, in a folder or on the Hub.
struct ModelFiles {
  std::string name;  // Names the model in errors.
  std::function<bool(const std::string&)> has;
  std::function<fs::path(const std::string&)> locate;
};

// Returns the description that gputrain would have stored in the model's weights file. Throws InputError for
// an architecture or a setting that gputrain does not have, unless `is_for_weights_alone` says that only the
// normalisation and the classes will be used.
Json describe_published_model(const ModelFiles& files, bool is_for_weights_alone);

// The rest serves the readers of each kind of model.
class PublishedModel {
 public:
  PublishedModel(const ModelFiles& files, bool is_for_weights_alone)
      : files_(files), is_for_weights_alone_(is_for_weights_alone), config_(read("config.json")) {}

  const Json& config() const { return config_; }
  std::string type() const { return config_.value("model_type", "that its config.json does not name"); }
  Json read(const std::string& file) const;
  Json read_if_present(const std::string& file) const {
    return files_.has(file) ? read(file) : Json::object();
  }

  void refuse(const std::string& what) const;
  // Refuses a key that would change the result. An absent key is fine.
  void require(const Json& object, const std::string& key, const std::vector<Json>& supported) const;
  // Refuses the keys that do so in every model of transformers. `classes` are those of its classes that fit.
  void require_plain(const std::vector<std::string>& classes) const;

 private:
  const ModelFiles& files_;
  bool is_for_weights_alone_;
  Json config_;
};

// Returns those of `keys` that the object has.
Json pick(const Json& object, const std::vector<std::string>& keys);

// These return what is particular to that kind in a description.
Json describe_classifier(const PublishedModel& published);
Json describe_language_model(const PublishedModel& published);
bool is_language_model(const PublishedModel& published);

}  // namespace gputrain
