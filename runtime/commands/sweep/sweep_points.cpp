#include "runtime/commands/sweep/sweep_points.hpp"

#include <fmt/ranges.h>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <set>

#include "runtime/base/hash.hpp"
#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

std::string sanitized(const std::string& text) {
  std::string name = text.substr(0, 120);
  std::ranges::replace_if(
      name,
      [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '=' && c != ',' && c != '-'; },
      '_');
  return name;
}

}  // namespace

std::vector<SweepPoint> expand_sweeps(const Config& config, const std::vector<std::string>& sweeps) {
  std::vector<SweepPoint> points{{config}};
  std::set<std::string> keys;
  for (const std::string& sweep : sweeps) {
    const std::size_t equals = sweep.find('=');
    const std::string key = sweep.substr(0, equals);
    const std::vector<std::string> values =
        split_values(equals == std::string::npos ? "" : sweep.substr(equals + 1));
    const std::set<std::string> distinct(values.begin(), values.end());
    if (distinct.contains("") || distinct.size() < values.size() || !keys.insert(key).second ||
        key == "output.dir")
      throw InputError(
          fmt::format("--sweep {} has an empty or repeated value, or a key that cannot vary here\nwrite it "
                      "like --sweep optimizer.lr=0.1,0.01",
                      printable(sweep)));
    if (points.size() * values.size() > max_sweep_runs)
      throw InputError(fmt::format("the sweep has more than {} runs\nrun it in parts", max_sweep_runs));
    std::vector<SweepPoint> product;
    for (const SweepPoint& point : points) {
      for (const std::string& value : values) {
        SweepPoint& next = product.emplace_back(point);
        next.config.set(key, value, "--sweep");
        next.changes.push_back(fmt::format("{}={}", key, value));
      }
    }
    points = std::move(product);
  }
  for (int element = 0; auto& point : points) point.element = element++;
  return points;
}

std::vector<std::string> split_values(std::string_view list) {
  std::vector<std::string> values(1);
  int depth = 0;
  char quote = 0;
  for (const char c : list) {
    const bool starts_value = trimmed(values.back()).empty() || depth > 0;
    if (quote != 0 ? c == quote : starts_value && (c == '"' || c == '\'')) quote = quote != 0 ? '\0' : c;
    if (quote == 0) depth += c == '[' || c == '{' ? 1 : c == ']' || c == '}' ? -1 : 0;
    if (c == ',' && depth == 0 && quote == 0) {
      values.emplace_back();
    } else {
      values.back() += c;
    }
  }
  for (std::string& value : values) value = std::string(trimmed(value));
  return values;
}

std::string folder_name(const SweepPoint& point) {
  const std::string changes =
      fmt::format("{}", fmt::join(std::set(point.changes.begin(), point.changes.end()), ","));
  const std::string name = sanitized(changes);
  return name == changes ? name : name + "-" + fingerprint(changes);
}

std::string numbered_folder_name(const SweepPoint& point) {
  if (point.changes.empty()) return std::to_string(point.element);
  return sanitized(fmt::format("{}-{}", point.element, fmt::join(point.changes, ",")));
}

}  // namespace gputrain
