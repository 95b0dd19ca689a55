// Reads typed values out of a Node. It refuses what does not fit, and records what it read, defaults
// included, as the resolved config.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/base/properties.hpp"
#include "runtime/config/node.hpp"

namespace gputrain {

struct Range {
  double min = 0, max = std::numeric_limits<int>::max();
  bool excludes_min = false, excludes_max = false;
};

constexpr Range at_least_one{1};
constexpr Range non_negative{0, 1e30};
constexpr Range positive{0, 1e30, true};
constexpr Range any_number{-1e30, 1e30};
constexpr Range below_one{0, 1, false, true};

// The config as it was understood.
struct Resolved {
  Node::Kind kind = Node::null;
  std::string key;
  std::string yaml;  // of a scalar
  std::vector<std::unique_ptr<Resolved>> children;

  Resolved& child(const std::string& child_key);
  std::string to_yaml() const;
  Properties to_properties() const;  // by section.key
};

using Keys = std::vector<std::string>;

template <class Choice>
using Choices = std::vector<std::pair<std::string, Choice>>;

// A key that is absent or null is a Value too: it yields the fallback, or is refused where there is none.
class Value {
 public:
  Value(const Node& root, Resolved& resolved) : node_(&root), origin_(root.origin), resolved_(&resolved) {}

  explicit operator bool() const { return node_ != nullptr && node_->kind != Node::null; }
  bool is(Node::Kind kind) const { return node_ != nullptr && node_->kind == kind; }
  bool has(const std::string& key) const {
    return is(Node::map) && node_->find(key) != nullptr && node_->find(key)->kind != Node::null;
  }
  bool is_word(std::string_view word) const;
  bool is_bare_number() const;
  const std::string& origin() const { return origin_; }

  // Refuses any other key. `elsewhere` lists the dotted keys of other sections, to suggest.
  const Value& allow(const Keys& keys, const Keys& elsewhere = {}) const;
  Value operator[](const std::string& key) const;
  // The same, but a scalar or a list in place of the map counts as this key's value.
  Value or_short_for(const std::string& key) const;
  // A key that a scalar stands for with no value, as `- relu` does. What is read from it goes to `resolved`.
  Value absent(const std::string& key, Resolved& resolved) const {
    return {nullptr, path_ + "." + key, origin_, &resolved};
  }
  Keys keys() const;
  // A scalar counts as a list of one.
  std::vector<Value> items() const;
  Value item(std::size_t index) const;

  std::int64_t integer64(const Range& range, std::optional<std::int64_t> fallback = {}) const;
  int integer(const Range& range, std::optional<int> fallback = {}) const {
    return static_cast<int>(integer64(range, fallback));
  }
  double number(const Range& range, std::optional<double> fallback = {}) const;
  bool flag(bool fallback) const;
  std::string text(const std::optional<std::string>& fallback = {}) const;
  fs::path path() const;
  std::string word(const Keys& options, const std::optional<std::string>& fallback = {}) const;

  // The first choice is the fallback.
  template <class Choice>
  Choice choice(const Choices<Choice>& choices) const {
    Keys names;
    for (const auto& named : choices) names.push_back(named.first);
    const std::string chosen = word(names, names.front());
    return choices[std::ranges::find(names, chosen) - names.begin()].second;
  }

  // What has been read from it so far, as one line of YAML.
  std::string as_read() const;

  // "run.yaml:12: train.epochs", then `problem`.
  [[noreturn]] void fail(const std::string& problem) const;
  [[noreturn]] void fail_as_not(const std::string& wanted, const std::string& remedy = "") const;

 private:
  Value(const Node* node, std::string path, const std::string& parent_origin, Resolved* resolved);

  const std::string& scalar(const std::string& wanted) const;
  void check_range(double value, const Range& range, const std::string& kind) const;
  void record(std::string yaml) const;

  const Node* node_;
  std::string path_, origin_;
  Resolved* resolved_;
};

// For keys that another choice, such as `format` or `name`, has made meaningless.
void refuse_keys(const Value& section, const Keys& keys, const std::string& because);

}  // namespace gputrain
