// A YAML tree in which every value remembers where it was written.
#pragma once

#include <gputrain/config.hpp>

#include <string>
#include <vector>

#include "runtime/base/files.hpp"

namespace gputrain {

struct Node {
  enum Kind { null, scalar, list, map };

  Kind kind = null;
  std::string text;  // of a scalar
  bool quoted = false;
  std::vector<Node> children;
  std::string key;     // in its parent, if that is a map
  std::string origin;  // such as "run.yaml:12", or "--set train.epochs"
  fs::path folder;     // that its paths are relative to

  const Node* find(const std::string& child_key) const;
};

struct Source {
  std::string name;
  fs::path folder;
  bool has_lines = true;
};

constexpr std::size_t max_yaml_bytes = 1 << 20;

// Throws InputError.
Node parse_yaml(std::string text, const Source& source);

struct Config::Document {
  Node root;
  fs::path file;  // empty unless it was loaded
};

}  // namespace gputrain
