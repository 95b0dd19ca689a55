// Parses YAML into a tree of Nodes, each of which records where it was written, for error messages and
// relative paths.
#pragma once

#include <gputrain/config.hpp>

#include <map>
#include <string>
#include <vector>

#include "runtime/base/files.hpp"

namespace gputrain {

struct Node {
  enum Kind { null, scalar, list, map };

  Kind kind = null;
  std::string text;     // A scalar's text.
  bool quoted = false;  // True if the scalar was quoted or tagged, and so is not a bare number.
  std::vector<Node> children;
  std::string key;     // This node's key, if its parent is a map.
  std::string origin;  // Where the node was written, such as "run.yaml:12" or "--set train.epochs".
  fs::path folder;     // The folder that a relative path in this node starts from.

  // Returns null unless this node is a map that has the key.
  const Node* find(const std::string& child_key) const;
  // Does the same, and also returns null if the key has no value.
  const Node* stated(const std::string& child_key) const {
    const Node* child = find(child_key);
    return child != nullptr && child->kind != null ? child : nullptr;
  }
  // Turns a scalar into the map that it is short for, as `model: resnet9` is for `model: {name: resnet9}`.
  void expand_name();
};

// A YamlSource says where a YAML text came from.
struct YamlSource {
  std::string name;       // The source's name in messages, such as a file's path.
  fs::path folder;        // The folder that relative paths start from.
  bool has_lines = true;  // True if messages should give line numbers.
};

constexpr std::size_t max_yaml_bytes = 1 << 20;
// The values are limited too, because YAML aliases can make a tiny file expand without end.
constexpr int max_yaml_values = 20'000;

// Parses one YAML document. Throws InputError.
Node parse_yaml(std::string text, const YamlSource& source);

// Returns the absolute paths in and under a node, each with its dotted key. A resolved config has no others.
std::multimap<std::string, fs::path> absolute_paths(const Node& node, const std::string& key);

struct Config::Document {
  Node root;
  fs::path file;  // Empty unless the config was loaded from a file.
  // False for a run that began when attention on tokens was not causal by default.
  bool is_causal_on_tokens = true;

  Config as_config() const { return Config(*this); }
};

}  // namespace gputrain
