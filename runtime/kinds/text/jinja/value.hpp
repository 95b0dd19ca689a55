// The values of a template, which behave as Python's do. Every function throws Failure.
#pragma once

#include <functional>
#include <memory>
#include <variant>

#include "runtime/base/json.hpp"
#include "runtime/kinds/text/jinja/text.hpp"

namespace gputrain::jinja {

struct Value;
struct Arguments;
struct List;
struct Dict;
struct Loop;

struct Undefined {
  std::string name;
};

using Function = std::function<Value(const Arguments&)>;
using Values = std::vector<Value>;

struct Value {
  std::variant<Undefined, std::nullptr_t, bool, std::int64_t, double, std::shared_ptr<const Text>,
               std::shared_ptr<List>, std::shared_ptr<Dict>, std::shared_ptr<const Loop>,
               std::shared_ptr<const Function>>
      held;

  Value() = default;
  template <class T>
  requires std::constructible_from<decltype(held), T> Value(T value) : held(std::move(value)) {}
  Value(Text text) : held(std::make_shared<const Text>(std::move(text))) {}
  static Value function(Function function) { return std::make_shared<const Function>(std::move(function)); }

  template <class T>
  bool is() const {
    return std::holds_alternative<T>(held);
  }
  // Returns the Text, List, Dict, Loop or Function, or null if the value is something else.
  template <class T>
  T* as() const {
    const auto* pointer = std::get_if<std::shared_ptr<T>>(&held);
    return pointer != nullptr ? pointer->get() : nullptr;
  }
  bool is_absent() const { return is<Undefined>() || is<std::nullptr_t>(); }
  bool is_text() const { return is<std::shared_ptr<const Text>>(); }
  bool is_whole() const { return is<bool>() || is<std::int64_t>(); }
  bool is_number() const { return is_whole() || is<double>(); }

  // These fail if the value has another type.
  const Text& text() const;
  std::int64_t integer() const;
  double number() const;

  bool is_true() const;
  // Names the value in errors, as in "a list".
  std::string description() const;
};

struct List {
  // A view has no indices. An iterator has no length either, and is empty once it has been read.
  enum Kind { list, tuple, range, view, iterator };

  Kind kind = list;
  Values items;
  int depth = 0;
};

struct Dict {
  using Entries = std::vector<std::pair<Value, Value>>;

  Entries entries;
  bool is_namespace = false;
  int depth = 0;

  const Value* find(std::string_view key) const;
  const Value* find(const Value& key) const;
  void set(const Value& key, const Value& value);
};

// The variable `loop`.
struct Loop {
  std::shared_ptr<const List> list;
  std::int64_t index = 0;
};

struct Arguments {
  Values positional;
  std::vector<std::pair<std::string, Value>> named;

  // Returns the argument for each of these parameters, or nothing for one that was not given.
  std::vector<std::optional<Value>> match(const std::vector<std::string>& parameters) const;
  // Does the same, with an undefined value in place of nothing.
  Values bind(const std::vector<std::string>& parameters) const;
};

Value make_list(Values items, List::Kind kind = List::list);
Value make_dict(Dict::Entries entries);
// Every string in the value, and every key, gets that origin.
Value from_json(const Json& json, Origin origin);

// Returns the dictionary, or null for a namespace or another type.
const Dict* mapping_of(const Value& value);
// Returns what a loop over the value gets.
Values items_of(const Value& value);
std::int64_t length_of(const Value& value);

bool equals(const Value& a, const Value& b);
bool is_less(const Value& a, const Value& b);
bool contains(const Value& container, const Value& item);

// Returns the text that {{ value }} writes.
Text to_text(const Value& value);

struct JsonStyle {
  bool only_ascii = false, sorts_keys = false;
  std::optional<std::string> indent;
  std::string after_item = ", ", after_key = ": ";
};

Text to_json_text(const Value& value, const JsonStyle& style);

}  // namespace gputrain::jinja
