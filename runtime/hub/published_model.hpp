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

// Moves the rotary settings to rope_theta and rope_scaling, the spelling that every version of transformers
// reads.
void respell_rotary(Json& options);

}  // namespace gputrain
