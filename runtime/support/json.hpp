// The JSON type in use, which keeps keys in order, and empty optionals as null.
#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string>

namespace gputrain {

using Json = nlohmann::ordered_json;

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
