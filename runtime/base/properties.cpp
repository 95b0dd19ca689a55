#include "runtime/base/properties.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

// Shortens a long value to the characters around position `focus`.
std::string excerpt(const std::string& value, std::size_t focus) {
  constexpr std::size_t length = 80;
  const std::size_t start = value.size() <= length ? 0 : focus - std::min(focus, length / 2);
  return printable((start > 0 ? "..." : "") + value.substr(start, length) +
                   (start + length < value.size() ? "..." : ""));
}

}  // namespace

Properties without(Properties properties, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    std::erase_if(properties, [&](const auto& property) {
      return name.ends_with('.') ? property.first.starts_with(name) : property.first == name;
    });
  }
  return properties;
}

std::string differences(const Properties& first, const std::string& where_first, const Properties& second,
                        const std::string& where_second) {
  Properties all_keys = first;
  all_keys.insert(second.begin(), second.end());
  std::vector<std::string> lines;
  for (const auto& property : all_keys) {
    const auto value_in = [&](const Properties& properties) {
      return properties.contains(property.first) ? properties.at(property.first) : "not set";
    };
    const std::string a = value_in(first);
    const std::string b = value_in(second);
    if (a == b) continue;
    const std::size_t first_difference =
        std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
    lines.push_back(fmt::format("{} is {} {} and {} {}", printable(property.first),
                                excerpt(a, first_difference), where_first, excerpt(b, first_difference),
                                where_second));
  }
  return first_lines(lines);
}

}  // namespace gputrain
