// Implements the public Config class, which loads YAML and sets single keys, and ConfigKeys, which looks them
// up.
#include <fmt/format.h>
#include <gputrain/config.hpp>
#include <gputrain/errors.hpp>

#include <algorithm>

#include "runtime/base/text.hpp"
#include "runtime/yaml/config_keys.hpp"
#include "runtime/yaml/node.hpp"

namespace gputrain {
namespace {

// Returns `document` with `value` at a dotted key, creating the maps above it as needed.
Config::Document with_value(Config::Document document, const std::string& dotted_key, Node value) {
  const std::vector<std::string> keys = split(dotted_key, '.');
  if (std::ranges::any_of(keys, &std::string::empty) || keys.size() > 16) {
    throw InputError(value.origin + ": '" + dotted_key +
                     "' is not a key\nwrite it with dots, as in train.epochs=3");
  }
  Node* node = &document.root;
  for (const std::string& key : keys) {
    if (node->kind == Node::list)
      throw InputError(value.origin + ": '" + node->key +
                       "' is a list, which has no keys\nset the whole list");
    // `lora: 8` is short for a rank, and `lora: true` for no key at all.
    const bool is_short_for_lora = node->key == "lora" && node->kind == Node::scalar;
    const bool is_number = parse_number<int>(node->text).has_value();
    node->expand_name();
    if (is_short_for_lora) node->children.front().key = "rank";
    if (is_short_for_lora && !is_number) node->children.clear();
    node->kind = Node::map;
    const auto child = std::ranges::find(node->children, key, &Node::key);
    node = child != node->children.end()
               ? &*child
               : &node->children.emplace_back(Node{.key = key, .origin = value.origin});
  }
  value.key = keys.back();
  *node = std::move(value);
  return document;
}

// Returns an empty path if the working folder has been deleted, which matters only to relative paths.
fs::path working_folder() {
  std::error_code deleted;
  return fs::current_path(deleted);
}

// Describes where a value that is given to `set` came from.
YamlSource source_of_override(const std::string& source) {
  return {source.empty() ? "Config::set" : source, working_folder(), false};
}

}  // namespace

Config::Config(Document document) : document_(std::make_shared<const Document>(std::move(document))) {}

Config::Config() : Config(Document{{.origin = "config"}}) {}

Config Config::load(const fs::path& file) try {
  const std::string text = read_file(file, "the config", max_yaml_bytes);
  const fs::path absolute = fs::absolute(file);
  return Config({parse_yaml(text, {file.string(), absolute.parent_path()}), absolute});
} catch (const fs::filesystem_error& error) {
  fail_to_read(error);
}

Config Config::parse(const std::string& yaml) {
  return Config({parse_yaml(yaml, {"config", working_folder()})});
}

Config& Config::set(const std::string& key, const std::string& yaml_value, const std::string& source) {
  return *this = Config(with_value(*document_, key, parse_yaml(yaml_value, source_of_override(source))));
}

Config& Config::set_text(const std::string& key, const std::string& text, const std::string& source) {
  const YamlSource override_source = source_of_override(source);
  return *this = Config(with_value(*document_, key,
                                   {.kind = Node::scalar,
                                    .text = text,
                                    .quoted = true,
                                    .origin = override_source.name,
                                    .folder = override_source.folder}));
}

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
