#include "runtime/commands/text/prompts.hpp"

#include "runtime/base/text.hpp"
#include "runtime/formats/text_file.hpp"

namespace gputrain {
namespace {

// Gives a row that has only a question the empty answer which its layout needs.
std::string with_empty_answer(const std::string& line, const RowLayout& layout) {
  Json row = parse_json(line).value_or(Json());
  const auto own_name = [&](const char* key) {
    return layout.columns.contains(key) ? layout.columns.at(key) : key;
  };
  for (const auto& [question, answer] : {std::pair("prompt", "completion"), {"instruction", "output"}}) {
    if (!row.contains(own_name(question)) || !row.value(own_name(answer), Json()).is_null()) continue;
    const bool has_messages = row[own_name(question)].is_array();
    row[own_name(answer)] = has_messages ? Json::array() : Json("");
    return json_text(row);
  }
  return line;
}

Prompt prompt_of_row(const std::string& line, const RowLayout& layout, bool is_chat,
                     const std::string& name) {
  Prompt prompt{.name = name};
  try {
    prompt.item = parse_text_item(with_empty_answer(line, layout), layout, false);
  } catch (const InputError& error) {
    throw InputError(name + " " + error.what());
  }
  if (prompt.item.kind != TextItem::conversation) return make_prompt(prompt.item.text, is_chat, name);
  Json& messages = prompt.item.chat.messages;
  while (!messages.empty() && messages.back()["role"] == Json("assistant"))
    messages.erase(messages.size() - 1);
  if (messages.empty()) throw InputError(name + " has no message to answer\ngive it one from the user");
  prompt.item.chat.is_learned.assign(messages.size(), false);
  return prompt;
}

}  // namespace

Prompt make_prompt(const std::string& text, bool is_chat, const std::string& name) {
  if (!is_utf8(text)) throw InputError(name + " is not text in UTF-8\nconvert it with iconv");
  if (!is_chat) return {{.text = text}, name};
  return {{.kind = TextItem::conversation,
           .chat = {Json::array({{{"role", "user"}, {"content", text}}}), {false}}},
          name};
}

std::vector<Prompt> read_prompts(const fs::path& file, const TextReading& reading, bool is_chat) {
  const TextSource source = read_text_source(file, reading);
  std::vector<Prompt> prompts;
  int number = 0;
  for (const std::string& line : split(source.text, '\n')) {
    const std::string name = source.name_line(++number);
    if (trimmed(line).empty()) continue;
    prompts.push_back(source.has_rows ? prompt_of_row(line, reading.layout, is_chat, name)
                                      : make_prompt(line, is_chat, name));
  }
  if (prompts.empty()) throw InputError(printable(file.string()) + " has no prompt\nwrite one on each line");
  return prompts;
}

}  // namespace gputrain
