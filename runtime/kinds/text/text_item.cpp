#include "runtime/kinds/text/text_item.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>

#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

// Programs that write tables give a missing value as null.
bool has_value(const SortedJson& object, const char* key) {
  return object.contains(key) && !object[key].is_null();
}

std::string text_at(const SortedJson& object, const char* key) {
  if (!has_value(object, key) || !object[key].is_string())
    throw InputError(fmt::format(
        "has {} for '{}'\nwrite it as a string in quotes",
        has_value(object, key) ? fmt::format("a JSON {}", object[key].type_name()) : "nothing", key));
  return object[key];
}

bool has_no_weight(const SortedJson& message, bool obeys_only_zero) {
  if (!has_value(message, "weight")) return false;
  const SortedJson& weight = message["weight"];
  if (obeys_only_zero) return weight == 0;
  if (weight != 0 && weight != 1 && !weight.is_boolean())
    throw InputError(
        fmt::format("has the weight {}\nwrite 0 for an answer that is not to be learned, and otherwise 1",
                    printable(weight.dump().substr(0, 100))));
  return weight == 0 || weight == false;  // NOLINT(readability-simplify-boolean-expr): it is JSON
}

void append_messages(const SortedJson& object, const char* key, bool obeys_only_zero, TextItem& item) {
  const SortedJson& list = object[key];
  if (!list.is_array() || !std::ranges::all_of(list, &SortedJson::is_object))
    throw InputError(fmt::format(
        R"(has no list of messages for '{}'{}write it like [{{"role": "user", "content": "Hello"}}, ...])",
        key, '\n'));
  for (const SortedJson& message : list) {
    const std::string role = text_at(message, "role");
    if (role != "system" && role != "user" && role != "assistant")
      throw InputError(
          fmt::format("has the role '{}'\nuse system, user and assistant", printable(role.substr(0, 100))));
    if (has_value(message, "tool_calls") && !message["tool_calls"].empty())
      throw InputError(
          "has tool_calls, which each model spells in its own way\nwrite the call in the content");
    const bool is_answer = role == "assistant" && std::string_view(key) != "prompt";
    const bool is_muted = is_answer && (has_no_weight(message, obeys_only_zero) ||
                                        (!obeys_only_zero && has_no_weight(object, false)));
    item.messages.push_back({role, text_at(message, "content"), is_answer && !is_muted});
    item.is_muted |= is_muted;
  }
}

// Returns the parser's reason, without the text that it quotes.
std::string why_not_json(std::string_view line) try {
  if (is_nested_too_deeply(line)) return "it is a value nested too deeply";
  return fmt::format("it is a single {}", SortedJson::parse(line).type_name());
} catch (const SortedJson::exception& error) {
  const std::string reason = error.what();
  const std::size_t start = std::min(reason.find("column"), reason.size());
  return printable(reason.substr(start, std::min<std::size_t>(reason.find("; last read") - start, 200)));
}

}  // namespace

TextItem parse_text_item(std::string_view line, bool obeys_only_zero) {
  if (line.size() > 64 << 20)
    throw InputError("is longer than the limit of 64 MiB\nsplit it, or put its text in a .txt file");

  if (trimmed(line).starts_with('['))
    throw InputError("starts a JSON list\nwrite each object on a line of its own, as jq -c '.[]' does");
  const SortedJson json = parse_json<SortedJson>(line).value_or(SortedJson());
  if (!json.is_object())
    throw InputError(
        fmt::format("is not a JSON object: {}\nwrite each on one line, with double quotes, with \\n for a "
                    "line break in a string, and with null for NaN",
                    why_not_json(line)));
  if (has_value(json, "tools") && !json["tools"].empty())
    throw InputError(
        "has tools, which each model spells in its own way\ndescribe them in the system message");
  TextItem item{TextItem::conversation};
  const bool has_system = has_value(json, "system") && json["system"] != SortedJson("");
  if (has_system) item.messages.push_back({"system", text_at(json, "system")});
  if (has_value(json, "messages")) {
    append_messages(json, "messages", obeys_only_zero, item);
  } else if (has_value(json, "prompt") && has_value(json, "completion")) {
    if (has_system && !json["prompt"].is_array())
      throw InputError(
          "has 'system' beside a plain prompt\nput it in the prompt, or write the example as 'messages'");
    if (!json["prompt"].is_array())
      return {TextItem::completion,
              text_at(json, "prompt"),
              text_at(json, "completion"),
              {},
              !obeys_only_zero && has_no_weight(json, false)};
    append_messages(json, "prompt", obeys_only_zero, item);
    append_messages(json, "completion", obeys_only_zero, item);
  } else if (has_value(json, "text")) {
    return {TextItem::document, text_at(json, "text")};
  } else {
    std::vector<std::string> keys;
    for (const auto& entry : json.items()) {
      if (!entry.value().is_null()) keys.push_back("'" + printable(entry.key().substr(0, 100)) + "'");
    }
    throw InputError(fmt::format("has {}\ngive it 'text', or 'prompt' and 'completion', or 'messages'",
                                 keys.empty() ? "no value" : "only " + listed_briefly(keys)));
  }
  return item;
}

}  // namespace gputrain
