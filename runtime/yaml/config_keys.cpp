#include "runtime/yaml/config_keys.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include "runtime/base/text.hpp"

namespace gputrain {

bool ConfigKeys::states(const std::string& key) const {
  const Node* node = &config.document().root;
  for (const std::string& part : split(key, '.')) node = node != nullptr ? node->stated(part) : nullptr;
  return node != nullptr;
}

void ConfigKeys::refuse(const std::string& key, const std::string& problem) const {
  const Node* node = &config.document().root;
  for (const std::string& part : split(key, '.')) {
    if (node->find(part) == nullptr) break;
    node = node->find(part);
  }
  throw InputError(fmt::format("{}: {} {}", node->origin, key, problem));
}

void ConfigKeys::refuse(const nn::ModelError& error) const {
  if (error.origin.empty()) refuse("model", fmt::format("does not fit: {}", error.what()));
  throw InputError(fmt::format("{}: {}", error.origin, error.what()));
}

}  // namespace gputrain
