#include "runtime/kinds/text/text_item.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>

#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

using Names = std::set<std::string>;

// These keys change what a row or a message means, so passing over them would train something else.
const Names telling_keys{"label",   "labels",    "loss",          "loss_mask", "mask",     "weights",
                         "train",   "training",  "train_detail",  "chosen",    "rejected", "kto_tag",
                         "context", "functions", "function_call", "image",     "images",   "audio",
                         "audios",  "video",     "videos"};
// These do so in a row whose layout has no place for them.
const Names misplaced_keys{"output",    "completion",    "weight",           "input", "history",
                           "system",    "system_prompt", "instruction",      "tools", "tool_calls",
                           "reasoning", "thinking",      "reasoning_content"};
const std::vector<std::string> row_keys{"messages",    "conversations", "prompt", "completion",
                                        "instruction", "output",        "text",   "input",
                                        "history",     "system",        "tools"};
constexpr std::array layout_keys{"messages",    "conversations", "prompt", "completion",
                                 "instruction", "output",        "text"};
const std::vector<std::string> message_keys{"role",      "content", "tool_calls", "reasoning_content",
                                            "reasoning", "thinking"};

std::string quoted_name(const std::string& name) { return "'" + printable(name.substr(0, 100)) + "'"; }

// Programs that write tables give a missing value as null, and some as an empty string or list.
bool has_value(const Json& object, const std::string& key) {
  return object.contains(key) && !object[key].is_null();
}
bool is_blank(const Json& value) { return value.empty() || value == Json(""); }
bool is_filled(const Json& object, const char* key) { return object.contains(key) && !is_blank(object[key]); }

Json take(Json& object, const std::string& key) {
  if (!object.contains(key)) return {};
  Json value = std::move(object[key]);
  object.erase(key);
  return value;
}

std::string take_text(Json& object, const std::string& key) {
  Json value = take(object, key);
  if (!value.is_string())
    throw InputError(fmt::format("has {} for '{}'\nwrite it as a string in quotes",
                                 value.is_null() ? "nothing" : fmt::format("a JSON {}", value.type_name()),
                                 key));
  return std::move(value.get_ref<std::string&>());
}

// A table has no place for a list, and so often holds it as a string of JSON.
Json take_list(Json& object, const std::string& key) {
  Json value = take(object, key);
  return value.is_string() ? parse_json(value.get_ref<const std::string&>()).value_or(value) : value;
}

bool spells_messages(const Json& value) {
  if (!value.is_string() || !value.get_ref<const std::string&>().starts_with('[')) return false;
  const Json list = parse_json(value.get_ref<const std::string&>()).value_or(Json());
  return !list.empty() && list.front().contains("role") && list.front().contains("content");
}

[[noreturn]] void refuse_key(const std::string& key) {
  throw InputError(
      fmt::format("has {0}, which would change what it means, and which gputrain does not follow here\n"
                  "rewrite the rows without it, or list {0} in data.ignore",
                  quoted_name(key)));
}

bool is_switched_off(const Json& value, const std::string& key) {
  if (!value.is_null() && value != 0 && value != 1 && !value.is_boolean())
    throw InputError(
        fmt::format("has the {} {}\nwrite 0 for an answer that is not to be learned, and otherwise 1", key,
                    printable(json_text(value).substr(0, 100))));
  return value == 0 || value == false;  // NOLINT(readability-simplify-boolean-expr): it is JSON
}

// The parser turns a whole number beyond 64 bits into a fraction, which a template would write differently.
bool has_huge_number(const Json& value) {
  return value.is_structured() ? std::ranges::any_of(value, has_huge_number)
                               : value.is_number() && std::abs(value.get<double>()) >= 0x1p63;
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

class RowReader {
 public:
  RowReader(Json row, const RowLayout& layout, bool has_early_rules)
      : row_(std::move(row)), layout_(layout), has_early_rules_(has_early_rules) {}

  TextItem read() && {
    use_our_names(row_, row_keys);
    // The layout that data.columns names comes first, whatever else the row has.
    const auto is_named = [&](const char* key) {
      return layout_.columns.contains(key) &&
             std::ranges::count(item_.found_columns, layout_.columns.at(key)) > 0;
    };
    const auto has = [&](const char* key) { return has_value(row_, key); };
    const auto fits = [&](const std::vector<const char*>& keys) {
      return std::ranges::all_of(keys, has) &&
             (std::ranges::any_of(keys, is_named) || std::ranges::none_of(layout_keys, is_named));
    };
    if (fits({"messages"})) {
      read_conversation({"messages"});
    } else if (!has_early_rules_ && fits({"conversations"})) {
      read_conversation({"conversations"});
    } else if (fits({"prompt", "completion"})) {
      row_["prompt"].is_array() ||
              (!has_early_rules_ && spells_messages(row_["prompt"]) && spells_messages(row_["completion"]))
          ? read_conversation({"prompt", "completion"})
          : read_completion();
    } else if (!has_early_rules_ && fits({"instruction", "output"})) {
      read_instruction();
    } else if (fits({"text"})) {
      item_.text = take_text(row_, "text");
    } else {
      refuse_layout();
    }
    if (!has_early_rules_) check_remaining_keys();
    return std::move(item_);
  }

 private:
  void use_our_names(Json& object, const std::vector<std::string>& keys) {
    for (const std::string& key : layout_.ignored) object.erase(key);
    Json renamed;
    for (const auto& [ours, theirs] : layout_.columns) {
      if (std::ranges::count(keys, ours) == 0 || !object.contains(theirs)) continue;
      renamed[ours] = take(object, theirs);
      item_.found_columns.push_back(theirs);
    }
    for (const auto& entry : renamed.items()) {
      if (has_value(object, entry.key())) item_.unused_keys.push_back(entry.key());
      object[entry.key()] = entry.value();
    }
  }

  [[noreturn]] void refuse_layout() const {
    std::vector<std::string> keys;
    for (const auto& entry : row_.items()) {
      if (!entry.value().is_null()) keys.push_back(quoted_name(entry.key()));
    }
    const char* other_remedy =
        has_early_rules_ ? "this model keeps the earlier rules for reading data, which know no other layout"
        : row_.size() == 1 && row_.front().is_array()
            ? "if that list holds the rows, save it by itself"
            : "or name its own keys in data.columns, like {instruction: question, output: answer}";
    throw InputError(fmt::format("has {}\ngive it 'text', or 'prompt' and 'completion', or 'messages'; {}",
                                 keys.empty() ? "no value" : "only " + listed_briefly(keys), other_remedy));
  }

  void check_remaining_keys() {
    for (const auto& entry : row_.items()) {
      if (is_blank(entry.value()) || (entry.key() == "weight" && entry.value() == 1)) continue;
      if (telling_keys.contains(entry.key()) || misplaced_keys.contains(entry.key())) refuse_key(entry.key());
      item_.unused_keys.push_back(entry.key());
    }
  }

  bool take_mute() { return !has_early_rules_ && is_switched_off(take(row_, "weight"), "weight"); }

  void read_completion() {
    if (is_filled(row_, "system"))
      throw InputError(
          "has 'system' beside a plain prompt\nput it in the prompt, or write the example as 'messages'");
    item_.kind = TextItem::completion;
    item_.text = take_text(row_, "prompt");
    item_.answer = take_text(row_, "completion");
    item_.is_muted = take_mute();
  }

  void read_instruction() {
    Json messages = Json::array();
    const auto add_turn = [&](const Json& question, const Json& answer) {
      messages.push_back({{"role", "user"}, {"content", question}});
      messages.push_back({{"role", "assistant"}, {"content", answer}});
    };
    if (const Json history = take_list(row_, "history"); !is_blank(history)) {
      for (const Json& turn : history) {
        if (!turn.is_array() || turn.size() != 2) refuse_key("history");
        add_turn(turn[0], turn[1]);
      }
    }
    std::string question = take_text(row_, "instruction");
    if (is_filled(row_, "input")) question += "\n\n" + take_text(row_, "input");
    add_turn(question, take_text(row_, "output"));
    if (has_value(row_, "messages")) item_.unused_keys.emplace_back("messages");
    row_["messages"] = std::move(messages);
    read_conversation({"messages"});
  }

  // `keys` name the lists of messages. Those under `prompt` are not learned.
  void read_conversation(const std::vector<std::string>& keys) {
    item_.kind = TextItem::conversation;
    const bool is_muted = take_mute();
    const bool has_system = is_filled(row_, "system");
    if (has_system) add_message({{"role", "system"}, {"content", take_text(row_, "system")}}, false, false);
    for (const std::string& key : keys) {
      Json list = take_list(row_, key);
      if (!list.is_array() || !std::ranges::all_of(list, &Json::is_object))
        throw InputError(fmt::format(
            R"(has no list of messages for '{}'{}write it like [{{"role": "user", "content": "Hello"}}, ...])",
            key, '\n'));
      for (Json& message : list) add_message(std::move(message), key != "prompt", is_muted);
    }
    // A row may have its system message both under a key and among the messages.
    if (Conversation& chat = item_.chat;
        !has_early_rules_ && has_system && chat.messages.size() > 1 && chat.messages[0] == chat.messages[1]) {
      chat.messages.erase(0);
      chat.is_learned.erase(chat.is_learned.begin());
    }
    if (has_early_rules_ && !has_value(row_, "tools")) return;
    if (Json options = take_list(row_, "chat_template_kwargs"); options.is_object())
      item_.chat.variables = std::move(options);
    else if (!is_blank(options))
      refuse_key("chat_template_kwargs");
    for (const char* key : {"tools", "documents"}) {
      Json list = take_list(row_, key);
      if (is_blank(list)) continue;
      if (!list.is_array())
        throw InputError(fmt::format("has no list for '{}'\nwrite it as a list of objects", key));
      item_.chat.variables[key] = std::move(list);
    }
  }

  std::string take_role(Json& message) const {
    static const std::map<std::string, std::string> roles{
        {"system", "system"},    {"developer", "developer"}, {"user", "user"},
        {"human", "user"},       {"assistant", "assistant"}, {"gpt", "assistant"},
        {"model", "assistant"},  {"chatgpt", "assistant"},   {"tool", "tool"},
        {"observation", "tool"}, {"ipython", "tool"}};
    const std::string role =
        take_text(message, has_value(message, "from") && !has_value(message, "role") ? "from" : "role");
    if (!roles.contains(lowercase(role)))
      throw InputError(
          fmt::format("has the role {}\nuse system, developer, user, assistant and tool", quoted_name(role)));
    return roles.at(lowercase(role));
  }

  // The content is a string or a list of parts that are text. A tool may also answer with any other value.
  static Json take_content(Json& message, const std::string& role) {
    const std::string key =
        has_value(message, "value") && !has_value(message, "content") ? "value" : "content";
    if (!has_value(message, key) && has_value(message, "tool_calls")) return "";
    if (has_value(message, key) && role == "tool") return take(message, key);
    if (!has_value(message, key) || !message[key].is_array()) return take_text(message, key);
    Json parts = Json::array();
    for (Json& part : message[key]) {
      if (!part.is_object() || part.value("type", Json("text")) != Json("text"))
        throw InputError(
            "has a message with a part that is not text\ngputrain trains only on text, so remove it");
      parts.push_back({{"type", "text"}, {"text", take_text(part, "text")}});
      for (const auto& entry : part.items()) {
        if (!entry.value().is_null() && (telling_keys.contains(entry.key()) || entry.key() == "weight"))
          refuse_key(entry.key());
      }
    }
    message.erase(key);
    return parts;
  }

  // Returns whether the message's own keys say not to learn it.
  bool take_switches(Json& message, bool is_answer) const {
    const Json weight = take(message, "weight");
    if (has_early_rules_) return weight == 0;
    bool is_off = is_answer && is_switched_off(weight, "weight");
    for (const char* key : {"loss", "train"}) {
      const Json value = take(message, key);
      if (!is_answer && !value.is_null() && !is_switched_off(value, key)) refuse_key(key);
      is_off |= is_switched_off(value, key);
    }
    return is_off;
  }

  void add_message(Json given, bool may_be_learned, bool is_row_muted) {
    use_our_names(given, message_keys);
    const std::string role = take_role(given);
    if (role != "user" && role != "assistant" && layout_.ignored.contains(role)) return;
    const bool is_answer = role == "assistant" && may_be_learned;
    const bool is_muted = (take_switches(given, is_answer) || is_row_muted) && is_answer;
    Json message{{"role", role}, {"content", take_content(given, role)}};
    if (is_filled(given, "tool_calls")) given["tool_calls"] = take_list(given, "tool_calls");
    for (const auto& entry : given.items()) {
      if (is_blank(entry.value()) || (has_early_rules_ && entry.key() != "tool_calls")) continue;
      if (telling_keys.contains(entry.key())) refuse_key(entry.key());
      message[entry.key()] = std::move(entry.value());
    }
    item_.chat.messages.push_back(std::move(message));
    item_.chat.is_learned.push_back(is_answer && !is_muted);
    item_.is_muted |= is_muted;
  }

  Json row_;
  const RowLayout& layout_;
  bool has_early_rules_;
  TextItem item_;
};

}  // namespace

bool has_text_parts(const Json& content) {
  return content.is_array() && std::ranges::all_of(content, [](const Json& part) {
           return part.is_object() && part.value("type", Json()) == Json("text") &&
                  part.value("text", Json()).is_string();
         });
}

std::string joined_text(const Json& content) {
  if (content.is_string()) return content;
  std::string text;
  for (const Json& part : content) text += part["text"].get_ref<const std::string&>();
  return text;
}

std::vector<std::string> renamable_keys() {
  std::vector<std::string> keys = row_keys;
  keys.insert(keys.end(), message_keys.begin(), message_keys.end());
  return keys;
}

TextItem parse_text_item(std::string_view row, const RowLayout& layout, bool has_early_rules) {
  if (row.size() > 64 << 20)
    throw InputError("is longer than the limit of 64 MiB\nsplit it, or put its text in a .txt file");
  std::optional<Json> json = parse_json(row);
  if (!json || !json->is_object())
    throw InputError(
        fmt::format("is not a JSON object: {}\nwrite it with double quotes, with \\n for a "
                    "line break in a string, and with null for NaN; in JSON Lines, write each on one line",
                    why_not_json(row)));
  TextItem item = RowReader(*std::move(json), layout, has_early_rules).read();
  const auto by_digit = [](char c, char /*any*/) { return is_digit(c); };
  if ((has_huge_number(item.chat.messages) || has_huge_number(item.chat.variables)) &&
      std::search_n(row.begin(), row.end(), 19, '0', by_digit) != row.end())
    throw InputError("has a whole number beyond 64 bits\nwrite it as a string in quotes");
  return item;
}

}  // namespace gputrain
