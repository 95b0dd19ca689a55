// Reads the config.json that timm or transformers saves beside a model's weights.
#pragma once

#include <functional>

#include "runtime/base/files.hpp"
#include "runtime/base/json.hpp"

namespace gputrain {

// Returns the description that gputrain would have stored in the model's weights file. `locate` returns the
// path of one of the model's files, and `name` names the model in errors. Throws InputError for an
// architecture or a setting that gputrain does not have.
Json describe_published_model(const std::string& name,
                              const std::function<fs::path(const std::string&)>& locate);

}  // namespace gputrain
