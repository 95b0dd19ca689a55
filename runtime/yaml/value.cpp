#include "runtime/yaml/value.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gputrain/errors.hpp>

#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

bool is_one_of(const std::string& word, const Keys& words) {
  return std::ranges::find(words, word) != words.end();
}

const Keys true_words{"true", "yes", "on"};
const Keys false_words{"false", "no", "off"};

std::string_view without_plus(std::string_view text) { return text.starts_with('+') ? text.substr(1) : text; }

// Formats text as a YAML scalar, quoted unless every YAML reader would parse the bare word as the same text.
std::string yaml_text(const std::string& text) {
  const auto is_plain = [](char c) { return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '_'; };
  const bool is_word = !text.empty() && text[0] >= 'a' && std::ranges::all_of(text, is_plain);
  if (is_word && text != "null" && !is_one_of(text, true_words) && !is_one_of(text, false_words)) return text;
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += static_cast<unsigned char>(c) < ' ' ? fmt::format("\\x{:02x}", c) : std::string(1, c);
  }
  return quoted + '"';
}

// Formats a number for YAML. An exponent is always preceded by a decimal point, because PyYAML reads 1e-08 as
// text and 1.0e-08 as a number.
std::string yaml_number(double value) {
  std::string text = fmt::format("{}", value);
  const std::size_t exponent = text.find('e');
  return exponent != std::string::npos && text.find('.') == std::string::npos ? text.insert(exponent, ".0")
                                                                              : text;
}

std::string to_flow_yaml(const Resolved& value) {
  if (value.kind == Node::null) return "null";
  if (value.kind == Node::scalar) return value.yaml;
  std::vector<std::string> parts;
  for (const auto& child : value.children)
    parts.push_back((value.kind == Node::map ? yaml_text(child->key) + ": " : "") + to_flow_yaml(*child));
  return value.kind == Node::map ? fmt::format("{{{}}}", fmt::join(parts, ", "))
                                 : fmt::format("[{}]", fmt::join(parts, ", "));
}

bool lies_in(double value, const Range& range) {
  return (range.excludes_min ? value > range.min : value >= range.min) &&
         (range.excludes_max ? value < range.max : value <= range.max);
}

// Returns a phrase such as " of at least 1". Bounds of 1e30 or beyond count as absent.
std::string describe(const Range& range) {
  if (range.min <= -1e30) return "";
  const std::string lower = fmt::format("{} {}", range.excludes_min ? "above" : "of at least", range.min);
  if (range.max >= 1e30) return " " + lower;
  return fmt::format(" {} and {} {}", lower, range.excludes_max ? "below" : "at most", range.max);
}

}  // namespace

Resolved& Resolved::child(const std::string& child_key) {
  for (const auto& known : children) {
    if (known->key == child_key) return *known;
  }
  return *children.emplace_back(std::make_unique<Resolved>(Resolved{.key = child_key}));
}

std::string Resolved::to_yaml() const {
  std::string text;
  for (const auto& section : children) {
    text += section->key + ":" + (section->kind == Node::map ? "" : " " + to_flow_yaml(*section)) + "\n";
    if (section->kind != Node::map) continue;
    for (const auto& entry : section->children) {
      const std::string line = to_flow_yaml(*entry);
      const bool is_long_list = entry->kind == Node::list && line.size() > 80;
      text += fmt::format("  {}:{}\n", entry->key, is_long_list ? "" : " " + line);
      if (!is_long_list) continue;
      for (const auto& item : entry->children) text += "    - " + to_flow_yaml(*item) + "\n";
    }
  }
  return text;
}

Properties Resolved::to_properties() const {
  Properties properties;
  for (const auto& section : children) {
    for (const auto& entry : section->children) {
      if (entry->kind != Node::null) properties[section->key + "." + entry->key] = to_flow_yaml(*entry);
    }
  }
  return properties;
}

Value::Value(const Node* node, std::string path, const std::string& parent_origin, Resolved* resolved)
    : node_(node),
      path_(std::move(path)),
      origin_(node != nullptr ? node->origin : parent_origin),
      resolved_(resolved) {}

bool Value::is_word(std::string_view word) const {
  return is(Node::scalar) && lowercase(node_->text) == word;
}

bool Value::is_bare_number() const {
  return is(Node::scalar) && !node_->quoted && parse_number<double>(node_->text);
}

const Value& Value::allow(const Keys& keys, const Keys& other_sections_keys) const {
  if (!is(Node::map)) return *this;
  for (const Node& child : node_->children) {
    if (is_one_of(child.key, keys)) continue;
    const std::string prefix = path_.empty() ? "" : path_ + ".";
    const auto misplaced = std::ranges::find_if(
        other_sections_keys, [&](const std::string& other) { return other.ends_with("." + child.key); });
    std::string suggestion = did_you_mean(child.key, keys, "");
    if (!suggestion.empty()) suggestion.insert(suggestion.find('\'') + 1, prefix);
    if (misplaced != other_sections_keys.end()) suggestion = fmt::format("did you mean '{}'?", *misplaced);
    throw InputError(fmt::format("{}: unknown key '{}{}'\n{}{}{} takes {}", child.origin, prefix,
                                 printable(child.key), suggestion, suggestion.empty() ? "" : "\n",
                                 path_.empty() ? "a config" : path_, listed(keys, "and")));
  }
  return *this;
}

Value Value::operator[](const std::string& key) const {
  // A value that was already read as shorthand for one key need not be a map; its other keys are absent.
  const bool is_short_form = resolved_->kind == Node::map;
  if (*this && !is(Node::map) && !is_short_form)
    fail_as_not("a map of keys", "write `key: value`, with a space after the colon");
  resolved_->kind = Node::map;
  return {is(Node::map) ? node_->find(key) : nullptr, path_.empty() ? key : path_ + "." + key, origin_,
          &resolved_->child(key)};
}

Value Value::or_short_for(const std::string& key) const {
  if (!*this || is(Node::map)) return (*this)[key];
  resolved_->kind = Node::map;
  return {node_, path_, origin_, &resolved_->child(key)};
}

Keys Value::keys() const {
  if (*this && !is(Node::map)) fail_as_not("a map of keys");
  resolved_->kind = Node::map;
  Keys keys;
  if (is(Node::map)) std::ranges::transform(node_->children, std::back_inserter(keys), &Node::key);
  return keys;
}

std::vector<Value> Value::items() const {
  if (is(Node::map)) fail_as_not("a list", "write [a, b], or start each item with `- `");
  resolved_->kind = Node::list;
  if (is(Node::scalar)) return {Value(node_, path_, origin_, &resolved_->child("0"))};
  std::vector<Value> items;
  for (std::size_t i = 0; *this && i < node_->children.size(); ++i) items.push_back(item(i));
  return items;
}

Value Value::item(std::size_t index) const {
  resolved_->kind = Node::list;
  const Node* child = is(Node::list) && index < node_->children.size() ? &node_->children[index] : nullptr;
  return {child, fmt::format("{}[{}]", path_, index), origin_, &resolved_->child(std::to_string(index))};
}

std::int64_t Value::integer64(const Range& range, std::optional<std::int64_t> fallback) const {
  const auto value =
      *this || !fallback ? parse_number<std::int64_t>(without_plus(scalar("a whole number"))) : fallback;
  if (!value || !lies_in(static_cast<double>(*value), range)) fail_as_not("a whole number" + describe(range));
  record(std::to_string(*value));
  return *value;
}

double Value::number(const Range& range, std::optional<double> fallback) const {
  const auto value = *this || !fallback ? parse_number<double>(without_plus(scalar("a number"))) : fallback;
  if (!value) fail_as_not("a number", "write it like 0.001 or 1e-3");
  if (!lies_in(*value, range)) fail_as_not("a number" + describe(range));
  record(yaml_number(*value));
  return *value;
}

bool Value::flag(bool fallback) const {
  const std::string word = *this ? lowercase(scalar("true or false")) : fallback ? "true" : "false";
  const bool value = is_one_of(word, true_words);
  if (!value && !is_one_of(word, false_words)) fail_as_not("true or false");
  record(value ? "true" : "false");
  return value;
}

std::optional<bool> Value::flag_or_auto() const {
  const std::string word = *this ? lowercase(scalar("auto, true or false")) : "auto";
  if (is_one_of(word, true_words) || is_one_of(word, false_words)) return flag(false);
  if (word != "auto") fail_as_not("auto, true or false");
  record("auto");
  return std::nullopt;
}

std::string Value::text(const std::optional<std::string>& fallback) const {
  std::string value = *this || !fallback ? scalar("text") : *fallback;
  record(yaml_text(value));
  return value;
}

std::vector<std::string> Value::texts() const {
  std::vector<std::string> values;
  for (const Value& item : items()) values.push_back(item.text());
  return values;
}

fs::path Value::path() const {
  const std::string& written = scalar("a path");
  if (written.empty()) fail_as_not("a path");
  const char* home = std::getenv("HOME");
  const fs::path joined = written.starts_with("~/") && home != nullptr ? fs::path(home) / written.substr(2)
                                                                       : node_->folder / written;
  std::error_code error;
  fs::path canonical = fs::weakly_canonical(joined, error);
  // The Hub's cache and tools such as DVC link to files without an extension, and only the link says what
  // they hold.
  if (!error && canonical.extension() != joined.extension() && fs::is_regular_file(canonical, error))
    canonical = fs::weakly_canonical(fs::absolute(joined).parent_path(), error) / joined.filename();
  const fs::path& value = error ? joined : canonical;
  record(yaml_text(value.string()));
  return value;
}

std::string Value::word(const Keys& options, const std::optional<std::string>& fallback) const {
  std::string value = *this || !fallback ? lowercase(scalar(listed(options, "or"))) : *fallback;
  if (!is_one_of(value, options))
    fail_as_not(listed(options, "or"), did_you_mean(value, options, "choose one of those"));
  record(yaml_text(value));
  return value;
}

std::string Value::as_read() const { return to_flow_yaml(*resolved_); }

void Value::fail(const std::string& problem) const {
  throw InputError(fmt::format("{}: {} {}", origin_, path_.empty() ? "the config" : path_, problem));
}

void Value::fail_as_not(const std::string& expected, const std::string& remedy) const {
  if (!*this) fail("is missing\ngive it " + expected);
  const std::string found = is(Node::list)  ? "a list"
                            : is(Node::map) ? "a map"
                                            : "'" + printable(node_->text.substr(0, 200)) + "'";
  fail(fmt::format("must be {}, but is {}{}", expected, found, remedy.empty() ? "" : "\n" + remedy));
}

const std::string& Value::scalar(const std::string& expected) const {
  if (!is(Node::scalar)) fail_as_not(expected);
  return node_->text;
}

void Value::record(std::string yaml) const {
  resolved_->kind = Node::scalar;
  resolved_->yaml = std::move(yaml);
}

void forbid_keys(const Value& section, const Keys& keys, const std::string& reason) {
  for (const std::string& key : keys) {
    if (section.has(key)) section[key].fail(fmt::format("has no effect, because {}\nremove it", reason));
  }
}

}  // namespace gputrain
