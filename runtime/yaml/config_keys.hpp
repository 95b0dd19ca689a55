// Tells what a config itself says about a key, once its values have been read.
#pragma once

#include "nn/graph/builder.hpp"
#include "runtime/yaml/node.hpp"

namespace gputrain {

struct ConfigKeys {
  Config config;

  // Returns whether the config itself gives the dotted key a value, rather than a default or model.from.
  bool states(const std::string& key) const;

  // Throws an InputError that says where the dotted `key` was written, followed by `problem`. It is for
  // settings that turn out not to suit the data or the devices.
  [[noreturn]] void refuse(const std::string& key, const std::string& problem) const;
  // Throws an InputError that says where the failing layer was written.
  [[noreturn]] void refuse(const nn::ModelError& error) const;
};

}  // namespace gputrain
