// The JSON type in use, which keeps keys in order, and empty optionals as null.
#pragma once

#include <nlohmann/json.hpp>

#include <cmath>
#include <concepts>
#include <optional>
#include <string>

namespace gputrain {

template <class T, class = void>
struct JsonSerializer : nlohmann::adl_serializer<T> {};

// The library would cast any number to an integer, whether it fits or not.
template <std::integral T>
requires(!std::same_as<T, bool>) struct JsonSerializer<T> : nlohmann::adl_serializer<T> {
  template <class Value>
  static void from_json(const Value& json, T& value) {
    const auto number = json.template get<double>();
    const double limit = std::ldexp(1.0, std::numeric_limits<T>::digits);
    if (number != std::floor(number) || number >= limit || number < (std::is_signed_v<T> ? -limit : 0))
      json.at("a number that fits");  // throws the library's type_error
    nlohmann::from_json(json, value);
  }
};

using Json = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool, std::int64_t,
                                  std::uint64_t, double, std::allocator, JsonSerializer>;

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

// Empty for a key that is null or absent.
template <class T>
std::optional<T> optional_at(const Json& object, const char* key) {
  return object.contains(key) && !object[key].is_null() ? std::optional(object[key].get<T>()) : std::nullopt;
}

// Paths and process names need not be UTF-8.
inline std::string json_text(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

// For files from users. Empty if it is not JSON, or nested so deeply that copying it would overflow the
// stack.
inline std::optional<Json> parse_json(std::string_view text) {
  constexpr int max_depth = 32;
  bool too_deep = false;
  const auto watch_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
    return !(too_deep |= depth > max_depth);
  };
  Json value = Json::parse(text, watch_depth, false);
  return too_deep || value.is_discarded() ? std::nullopt : std::optional(std::move(value));
}

}  // namespace gputrain
