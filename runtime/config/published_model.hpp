// Reads the config.json that timm or transformers saves beside a model's weights.
#pragma once

#include <functional>

#include "runtime/base/files.hpp"
#include "runtime/base/json.hpp"

namespace gputrain {

// Returns the description that gputrain would have stored in the model's weights file. `locate` returns the
// path of one of the model's files, and `name` names the model in errors. Throws InputError for an
// architecture or a setting that gputrain does not have, unless `is_for_weights_alone` says that only the
// normalisation and the classes will be used.
Json describe_published_model(const std::string& name,
                              const std::function<fs::path(const std::string&)>& locate,
                              bool is_for_weights_alone);

}  // namespace gputrain
