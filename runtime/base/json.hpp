// Defines Json, which keeps an object's keys in insertion order, and helpers for reading and writing it.
#pragma once

#include <nlohmann/json.hpp>

#include <cmath>
#include <concepts>
#include <map>
#include <optional>
#include <string>

namespace gputrain {

template <class T, class = void>
struct JsonSerializer : nlohmann::adl_serializer<T> {};

// This serializer refuses a number that does not fit the integer type, which nlohmann::json would silently
// cast.
template <std::integral T>
requires(!std::same_as<T, bool>) struct JsonSerializer<T> : nlohmann::adl_serializer<T> {
  template <class Value>
  static void from_json(const Value& json, T& value) {
    const auto number = json.template get<double>();
    const double limit = std::ldexp(1.0, std::numeric_limits<T>::digits);
    const bool is_exact = std::same_as<T, std::uint64_t> && json.is_number_unsigned();
    if (number != std::floor(number) || (number >= limit && !is_exact) ||
        number < (std::is_signed_v<T> ? -limit : 0))
      json.at("a number that fits");  // Calling `at` on a number throws nlohmann's type_error.
    nlohmann::from_json(json, value);
  }
};

// A character, such as a table's delimiter, is stored as a string of length one.
template <>
struct JsonSerializer<char> {
  static void to_json(auto& json, char value) { json = std::string{value}; }
  static void from_json(const auto& json, char& value) { value = json.template get<std::string>()[0]; }
};

// An empty optional is null.
template <class T>
struct JsonSerializer<std::optional<T>> {
  static void to_json(auto& json, const std::optional<T>& value) { value ? json = *value : json = nullptr; }
  static void from_json(const auto& json, std::optional<T>& value) {
    json.is_null() ? value.reset() : static_cast<void>(value = json.template get<T>());
  }
};

using Json = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool, std::int64_t,
                                  std::uint64_t, double, std::allocator, JsonSerializer>;
// Json finds a key by comparing it with each in turn. This type sorts its keys, and so suits large objects.
using SortedJson = nlohmann::basic_json<std::map, std::vector, std::string, bool, std::int64_t, std::uint64_t,
                                        double, std::allocator, JsonSerializer>;

// Makes a struct convertible to and from a JSON object with the listed fields, for files and messages alike.
// A field that the object lacks keeps its default. These are templates so that only their users compile them.
#define GPUTRAIN_JSON_FIELDS(Type, ...)                                          \
  void to_json(std::same_as<Json> auto& json, const Type& value) {               \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(GPUTRAIN_WRITE_FIELD, __VA_ARGS__)) \
  }                                                                              \
  void from_json(const std::same_as<Json> auto& json, Type& value) {             \
    const auto& object = json.template get_ref<const Json::object_t&>();         \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(GPUTRAIN_READ_FIELD, __VA_ARGS__))  \
  }
#define GPUTRAIN_WRITE_FIELD(name) json[#name] = value.name;
#define GPUTRAIN_READ_FIELD(name) \
  if (object.count(#name) > 0) object.at(#name).get_to(value.name);

// Returns nothing if the key is absent or null.
template <class T>
std::optional<T> optional_at(const Json& object, const char* key) {
  return object.contains(key) && !object[key].is_null() ? std::optional(object[key].get<T>()) : std::nullopt;
}

// Returns those of `keys` that the object has, and that are not null.
inline Json pick(const Json& object, const std::vector<std::string>& keys) {
  Json picked = Json::object();
  for (const std::string& key : keys) {
    if (object.contains(key) && !object[key].is_null()) picked[key] = object[key];
  }
  return picked;
}

// Throws Json::exception unless the object has these keys. It is for stored fields that have no default.
inline void require_keys(const Json& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) static_cast<void>(object.at(key));
}

// Serialises `value`. Invalid UTF-8, which paths and process names may hold, is replaced instead of throwing.
inline std::string json_text(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

// Copying a deeply nested value could overflow the stack. The parser's own callback could limit the depth,
// but takes quadratic time on a long list of objects.
inline bool is_nested_too_deeply(std::string_view text) {
  constexpr int max_depth = 32;
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size() && depth <= max_depth; ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (!in_string) depth += c == '[' || c == '{' ? 1 : c == ']' || c == '}' ? -1 : 0;
  }
  return depth > max_depth;
}

// Parses untrusted text. Returns nothing if the text is not JSON, or is nested too deeply.
template <class Value = Json>
std::optional<Value> parse_json(std::string_view text) {
  if (is_nested_too_deeply(text)) return std::nullopt;
  Value value = Value::parse(text, nullptr, false);
  return value.is_discarded() ? std::nullopt : std::optional(std::move(value));
}

}  // namespace gputrain
