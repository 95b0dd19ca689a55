// The models that a config can ask for by name.
#pragma once

#include <string>
#include <vector>

#include "nn/model/layers.hpp"

namespace gputrain::nn {

std::vector<std::string> builtin_model_names();
Layers builtin_model(const std::string& name);

}  // namespace gputrain::nn
