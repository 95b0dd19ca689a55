// Value reads typed values out of a YAML Node, and throws InputError for any that does not fit. It records
// everything that it reads, defaults included, and so builds the resolved config.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "nn/layers/options.hpp"
#include "runtime/base/properties.hpp"
#include "runtime/yaml/node.hpp"

namespace gputrain {

using nn::Range;
constexpr Range at_least_one{1};
constexpr Range non_negative{0, 1e30};
constexpr Range positive{0, 1e30, true};
constexpr Range any_number{-1e30, 1e30};
constexpr Range below_one{0, 1, false, true};

// A node of this type belongs to the resolved config: the tree of the values that were read, with defaults
// filled in.
struct Resolved {
  Node::Kind kind = Node::null;
  std::string key;
  std::string yaml;  // A scalar's value as YAML.
  std::vector<std::unique_ptr<Resolved>> children;

  // Returns the child with that key, adding it if necessary.
  Resolved& child(const std::string& child_key);
  std::string to_yaml() const;
  Properties to_properties() const;  // The keys have the form "section.key".
};

using Keys = std::vector<std::string>;

template <class Choice>
using Choices = std::vector<std::pair<std::string, Choice>>;

// A Value refers to one place in the config, which may be absent or null. Reading an absent value returns the
// fallback, or throws if there is none.
class Value {
 public:
  Value(const Node& root, Resolved& resolved) : node_(&root), origin_(root.origin), resolved_(&resolved) {}

  // Returns whether the value is present and not null.
  explicit operator bool() const { return node_ != nullptr && node_->kind != Node::null; }
  bool is(Node::Kind kind) const { return node_ != nullptr && node_->kind == kind; }
  bool has(const std::string& key) const { return node_ != nullptr && node_->stated(key) != nullptr; }
  // Returns whether the key holds a map in which no key has a value.
  bool has_empty_map(const std::string& key) const {
    const auto is_null = [](const Node& child) { return child.kind == Node::null; };
    return has(key) && node_->find(key)->kind == Node::map &&
           std::ranges::all_of(node_->find(key)->children, is_null);
  }
  // Returns whether the value is this lowercase word, ignoring the value's letter case.
  bool is_word(std::string_view word) const;
  // Returns whether the value is a number without quotes.
  bool is_bare_number() const;
  const std::string& origin() const { return origin_; }

  // Throws if this map has a key that is not in `keys`. `other_sections_keys` lists dotted keys to suggest
  // for a key that is in the wrong section.
  const Value& allow(const Keys& keys, const Keys& other_sections_keys = {}) const;
  Value operator[](const std::string& key) const;
  // Returns the value of `key`, as operator[] does. If this value is a scalar or a list instead of a map, it
  // is taken as shorthand for that key's value, as in `optimizer: sgd`.
  Value or_short_for(const std::string& key) const;
  // Returns an absent value under `key`, for a name that is written without options, such as `- relu`. What
  // is read from the result is recorded in `resolved`.
  Value absent(const std::string& key, Resolved& resolved) const {
    return {nullptr, path_ + "." + key, origin_, &resolved};
  }
  // Returns the same value, whose reads are recorded in `resolved` instead.
  Value recorded_in(Resolved& resolved) const { return {node_, path_, origin_, &resolved}; }
  Keys keys() const;
  // Returns the items of a list. A scalar counts as a list of one item.
  std::vector<Value> items() const;
  Value item(std::size_t index) const;

  std::int64_t integer64(const Range& range, std::optional<std::int64_t> fallback = {}) const;
  int integer(const Range& range, std::optional<int> fallback = {}) const {
    return static_cast<int>(integer64(range, fallback));
  }
  double number(const Range& range, std::optional<double> fallback = {}) const;
  bool flag(bool fallback) const;
  std::optional<bool> flag_or_auto() const;  // Returns nothing for `auto`, which is the default.
  std::string text(const std::optional<std::string>& fallback = {}) const;
  std::vector<std::string> texts() const;  // Reads a list.
  // Returns an absolute path. A leading ~/ is expanded, and a relative path starts from the node's folder.
  fs::path path() const;
  // Returns the value in lowercase, which must be one of `options`.
  std::string word(const Keys& options, const std::optional<std::string>& fallback = {}) const;

  // Returns the Choice that the value names. The first of `choices` is the fallback.
  template <class Choice>
  Choice choice(const Choices<Choice>& choices) const {
    Keys names;
    for (const auto& named : choices) names.push_back(named.first);
    const std::string chosen = word(names, names.front());
    return choices[std::ranges::find(names, chosen) - names.begin()].second;
  }

  // Returns what has been read from this value so far, as one line of YAML.
  std::string as_read() const;

  // Throws an InputError that gives the value's origin and key, like "run.yaml:12: train.epochs", followed by
  // `problem`.
  [[noreturn]] void fail(const std::string& problem) const;
  // Throws an InputError that says what the value must be, and what it is instead.
  [[noreturn]] void fail_as_not(const std::string& expected, const std::string& remedy = "") const;

 private:
  Value(const Node* node, std::string path, const std::string& parent_origin, Resolved* resolved);

  const std::string& scalar(const std::string& expected) const;
  // Stores the value that was read in the resolved config.
  void record(std::string yaml) const;

  const Node* node_;
  std::string path_, origin_;  // The dotted key, and the place where it was written.
  Resolved* resolved_;
};

// Throws InputError if the section has any of `keys`, which another setting, such as `format` or `name`, has
// made meaningless. `reason` names that setting in the message.
void forbid_keys(const Value& section, const Keys& keys, const std::string& reason);

}  // namespace gputrain
