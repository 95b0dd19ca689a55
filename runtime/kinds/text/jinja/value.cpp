#include "runtime/kinds/text/jinja/value.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/data/transformed.hpp"

namespace gputrain::jinja {
namespace {

int depth_around(const Value& value) {
  if (value.as<const Function>() != nullptr) fail_as_lacking("a function in a list or a dictionary");
  int depth = 1;
  if (const List* list = value.as<List>()) depth += list->depth;
  if (const Dict* dict = value.as<Dict>()) depth += dict->depth;
  if (const Loop* loop = value.as<const Loop>()) depth += loop->list->depth;
  if (depth > 64) fail("nests values deeper than the limit of 64");
  return depth;
}

std::string float_text(double number) {
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

// Writes a value as JSON, or as Python's repr does, which has the default style.
class Writer {
 public:
  Writer(bool is_json, JsonStyle style) : is_json_(is_json), style_(std::move(style)) {}

  Text finish(const Value& value) && {
    write(value, 0);
    return std::move(output_);
  }

 private:
  void write(const Value& value, int depth) {
    const List* list = value.as<List>();
    if (const Text* text = value.as<const Text>(); text != nullptr && is_json_)
      append_json(*text, style_.only_ascii, output_);
    else if (text != nullptr && !text->is_markup)
      append_repr(*text, output_);
    else if (list != nullptr && list->kind <= List::tuple)
      write_list(*list, depth);
    else if (const Dict* dict = mapping_of(value))
      write_dict(dict->entries, depth);
    else
      output_.append(scalar_text(value));
  }

  std::string scalar_text(const Value& value) const {
    if (value.is<std::nullptr_t>()) return is_json_ ? "null" : "None";
    if (value.is<bool>())
      return value.is_true() ? (is_json_ ? "true" : "True") : is_json_ ? "false" : "False";
    if (value.is_whole()) return std::to_string(value.integer());
    if (value.is<double>() && std::isfinite(value.number())) return float_text(value.number());
    if (value.is<Undefined>() && !is_json_) return "Undefined";
    fail("writes " + value.description() + " as text");
  }

  void write_items(const char* open, const char* close, const auto& items, int depth,
                   const auto& write_item) {
    const auto start_line = [&](int level) {
      if (!style_.indent || items.empty()) return;
      output_.append("\n");
      for (int i = 0; i < level; ++i) output_.append(*style_.indent);
    };
    output_.append(open);
    for (const auto& item : items) {
      if (&item != items.data()) output_.append(style_.after_item);
      start_line(depth + 1);
      write_item(item);
    }
    start_line(depth);
    output_.append(close);
  }

  void write_list(const List& list, int depth) {
    const bool is_tuple = list.kind == List::tuple && !is_json_;
    const char* close = !is_tuple ? "]" : list.items.size() == 1 ? ",)" : ")";
    write_items(is_tuple ? "(" : "[", close, list.items, depth,
                [&](const Value& item) { write(item, depth + 1); });
  }

  void write_dict(Dict::Entries entries, int depth) {
    if (style_.sorts_keys)
      std::ranges::stable_sort(entries, is_less, [](const auto& entry) { return entry.first; });
    write_items("{", "}", entries, depth, [&](const auto& entry) {
      const bool needs_quotes = is_json_ && !entry.first.is_text();
      write(needs_quotes ? Text(scalar_text(entry.first)) : entry.first, depth + 1);
      output_.append(style_.after_key);
      write(entry.second, depth + 1);
    });
  }

  bool is_json_;
  JsonStyle style_;
  Text output_;
};

}  // namespace

const Text& Value::text() const {
  if (!is_text()) fail("needs a string, and has " + description());
  return *as<const Text>();
}

std::int64_t Value::integer() const {
  if (!is_whole()) fail("needs a whole number, and has " + description());
  return is<bool>() ? static_cast<int>(std::get<bool>(held)) : std::get<std::int64_t>(held);
}

double Value::number() const {
  if (!is_number()) fail("needs a number, and has " + description());
  return is<double>() ? std::get<double>(held) : static_cast<double>(integer());
}

bool Value::is_true() const {
  if (is_number()) return number() != 0;
  if (const Text* string = as<const Text>()) return string->size() > 0;
  if (const List* list = as<List>()) return list->kind == List::iterator || !list->items.empty();
  if (const Dict* dict = mapping_of(*this)) return !dict->entries.empty();
  return !is_absent();
}

std::string Value::description() const {
  if (const auto* undefined = std::get_if<Undefined>(&held))
    return undefined->name.empty() ? "an undefined value" : "the undefined '" + undefined->name + "'";
  if (const List* list = as<List>(); list != nullptr && list->kind > List::tuple) return "an iterator";
  if (const Dict* dict = as<Dict>(); dict != nullptr && dict->is_namespace) return "a namespace";
  constexpr std::array names{"",         "none",   "a boolean",    "a number", "a number",
                             "a string", "a list", "a dictionary", "a loop",   "a function"};
  return names.at(held.index());
}

const Value* Dict::find(std::string_view key) const {
  Budget::spend(entries.size() * (1 + key.size() / 8) / 4);
  for (const auto& [name, value] : entries) {
    if (name.is_text() && name.text().bytes == key) return &value;
  }
  return nullptr;
}

const Value* Dict::find(const Value& key) const {
  const auto found =
      std::ranges::find_if(entries, [&](const auto& entry) { return equals(entry.first, key); });
  return found != entries.end() ? &found->second : nullptr;
}

void Dict::set(const Value& key, const Value& value) {
  if (const Value* earlier = find(key))
    *const_cast<Value*>(earlier) = value;
  else
    entries.emplace_back(key, value);
}

std::vector<std::optional<Value>> Arguments::match(const std::vector<std::string>& parameters) const {
  if (positional.size() > parameters.size())
    fail_as_lacking(fmt::format("{} arguments for that function", positional.size()));
  Budget::spend(parameters.size() * (1 + named.size()));
  std::vector<std::optional<Value>> values(positional.begin(), positional.end());
  values.resize(parameters.size());
  for (const auto& [name, value] : named) {
    const auto parameter = std::ranges::find(parameters, name);
    if (parameter == parameters.end()) fail_as_lacking("the argument '" + name + "'");
    if (std::exchange(values[parameter - parameters.begin()], value)) fail("gives '" + name + "' twice");
  }
  return values;
}

Values Arguments::bind(const std::vector<std::string>& parameters) const {
  return transformed(match(parameters), [](const auto& value) { return value.value_or(Value()); });
}

Value make_list(Values items, List::Kind kind) {
  Budget::spend(2 + 2 * items.size());
  const auto list = std::make_shared<List>(List{kind, std::move(items)});
  for (const Value& item : list->items) list->depth = std::max(list->depth, depth_around(item));
  return list;
}

Value make_dict(Dict::Entries entries) {
  Budget::spend(2 + 4 * entries.size());
  const auto dict = std::make_shared<Dict>(Dict{std::move(entries)});
  for (const auto& [key, value] : dict->entries)
    dict->depth = std::max({dict->depth, depth_around(key), depth_around(value)});
  return dict;
}

Value from_json(const Json& json, Origin origin) {
  if (json.is_string()) return Text(json.get_ref<const std::string&>(), origin);
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_number_unsigned()) return static_cast<std::int64_t>(json.get_ref<const std::uint64_t&>());
  if (json.is_number()) return json.get_ref<const std::int64_t&>();
  if (json.is_array())
    return make_list(transformed(json, [&](const Json& item) { return from_json(item, origin); }));
  if (!json.is_object()) return nullptr;
  Dict::Entries entries;
  for (const auto& item : json.items())
    entries.emplace_back(Text(item.key(), origin), from_json(item.value(), origin));
  return make_dict(std::move(entries));
}

const Dict* mapping_of(const Value& value) {
  const Dict* dict = value.as<Dict>();
  return dict != nullptr && !dict->is_namespace ? dict : nullptr;
}

Values items_of(const Value& value) {
  Values items;
  if (List* list = value.as<List>()) {
    items = list->kind == List::iterator ? std::exchange(list->items, {}) : list->items;
  } else if (const Dict* dict = mapping_of(value)) {
    for (const auto& entry : dict->entries) items.push_back(entry.first);
  } else if (const Text* text = value.as<const Text>()) {
    for (const Character& one : characters_of(text->bytes))
      items.emplace_back(text->part(one.begin, one.end));
  } else if (!value.is<Undefined>()) {
    fail("goes through " + value.description());
  }
  Budget::spend(items.size());
  return items;
}

std::int64_t length_of(const Value& value) {
  if (const Text* text = value.as<const Text>()) {
    Budget::spend(text->size() / 8);
    return std::ranges::count_if(text->bytes, [](char byte) { return (byte & 0xc0) != 0x80; });
  }
  if (const List* list = value.as<List>(); list != nullptr && list->kind != List::iterator)
    return std::ssize(list->items);
  if (const Dict* dict = mapping_of(value)) return std::ssize(dict->entries);
  if (!value.is<Undefined>()) fail("takes the length of " + value.description());
  return 0;
}

bool equals(const Value& a, const Value& b) {
  Budget::spend(1);
  if (a.is_whole() && b.is_whole()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.held.index() != b.held.index()) return false;
  if (const Text* text = a.as<const Text>()) {
    Budget::spend(text->size() == b.text().size() ? text->size() / 8 : 0);
    return text->bytes == b.text().bytes;
  }
  if (const List* list = a.as<List>(); list != nullptr && list->kind <= List::range)
    return list->kind == b.as<List>()->kind && std::ranges::equal(list->items, b.as<List>()->items, equals);
  if (a.is_absent()) return true;
  if (mapping_of(a) == nullptr || mapping_of(b) == nullptr)
    fail_as_lacking("a comparison of " + a.description());
  return length_of(a) == length_of(b) && std::ranges::all_of(mapping_of(a)->entries, [&](const auto& entry) {
           const Value* other = mapping_of(b)->find(entry.first);
           return other != nullptr && equals(entry.second, *other);
         });
}

bool is_less(const Value& a, const Value& b) {
  Budget::spend(1);
  if (a.is_whole() && b.is_whole()) return a.integer() < b.integer();
  if (a.is_number()) return a.number() < b.number();
  if (!a.is_text()) fail_as_lacking("the order of " + a.description());
  Budget::spend(std::min(a.text().size(), b.text().size()) / 8);
  return a.text().bytes < b.text().bytes;
}

bool contains(const Value& container, const Value& item) {
  if (const Text* text = container.as<const Text>())
    return find_part(text->bytes, item.text().bytes) != std::string::npos;
  if (const Dict* dict = mapping_of(container)) return dict->find(item) != nullptr;
  const Values items = items_of(container);
  const auto found = std::ranges::find_if(items, [&](const Value& other) { return equals(other, item); });
  if (List* list = container.as<List>();
      list != nullptr && list->kind == List::iterator && found != items.end())
    list->items.assign(found + 1, items.end());
  return found != items.end();
}

Text to_text(const Value& value) {
  if (const Text* text = value.as<const Text>()) return text->part(0, text->size());
  return value.is<Undefined>() ? Text() : Writer(false, {}).finish(value);
}

Text to_json_text(const Value& value, const JsonStyle& style) { return Writer(true, style).finish(value); }

}  // namespace gputrain::jinja
