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
Json describe_published_model(const ModelFiles& files, bool is_for_weights_alone = false);

// A published model's config.json, with the checks that its readers share.
class PublishedModel {
 public:
  // Of a model that wraps a language model, it takes only that.
  PublishedModel(const ModelFiles& files, bool is_for_weights_alone);

  const Json& config() const { return config_; }

  Json read(const std::string& file) const;
  Json read_if_present(const std::string& file) const {
    return files_.has(file) ? read(file) : Json::object();
  }

  // Throws InputError for something that gputrain does not have, unless the model only lends its weights.
  void fail_unless_lending(const std::string& what) const;
  // Refuses a key that would change the result. An absent key is fine.
  void require(const Json& object, const std::string& key, const std::vector<Json>& supported) const;
  // Returns the `model` section that builds the same model, and refuses a file that it would not reproduce.
  Json model_section(const std::string& name) const;

 private:
  const ModelFiles& files_;
  bool is_for_weights_alone_;
  Json config_;
};

// Returns what is particular to a classifier of pictures in its description.
Json describe_classifier(const PublishedModel& published, const std::string& name);

// Moves the rotary settings to rope_theta and rope_scaling, the spelling that every version of transformers
// reads.
void respell_rotary(Json& options);

}  // namespace gputrain
