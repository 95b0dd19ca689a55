// The chat formats for tokenizers that have no template: ChatML, and that of Llama 3.
#include <fmt/ranges.h>
#include <gputrain/errors.hpp>

#include <algorithm>

#include "runtime/base/unicode.hpp"
#include "runtime/kinds/text/chat/chat.hpp"

namespace gputrain {
namespace {

// How a format spells a conversation. A message is `open`, its role, `separator`, its content and `close`.
struct ChatFormat {
  using Marks = std::vector<std::string>;  // Each is a special token, if the tokenizer has one of that name.

  Marks start, open, separator, close;  // The first of `close` ends an answer.
  bool trims_content = false;
};

const ChatFormat& format_of(const TextRule& rule) {
  static const ChatFormat chatml{{}, {"<|im_start|>"}, {"\n"}, {"<|im_end|>", "\n"}};
  static const ChatFormat llama3{
      {"<|begin_of_text|>"}, {"<|start_header_id|>"}, {"<|end_header_id|>", "\n\n"}, {"<|eot_id|>"}, true};
  if (rule.chat_format.empty())
    throw InputError(
        "is a conversation, and the tokenizer has no chat template\nchoose a format with --set "
        "data.chat_format=chatml, name a .jinja file there, or use plain prompts");
  return rule.chat_format == "llama3" ? llama3 : chatml;
}

// Encodes a conversation as its whole text would be encoded. Only the marks count as special tokens.
class ChatWriter {
 public:
  using enum Tokenizer::Specials;

  ChatWriter(const Tokenizer& tokenizer, Tokenizer::Encoder& encoder)
      : tokenizer_(tokenizer), encoder_(encoder) {}

  void write_marks(std::span<const std::string> marks) {
    for (const std::string& mark : marks) {
      const std::optional<int> token = tokenizer_.find_added(mark);
      if (!token) {
        pending_ += mark;
        continue;
      }
      flush();
      item_.tokens.push_back(*token);
    }
  }

  void write_text(std::string_view text) { pending_ += text; }

  // A token that has text of both the header and the answer counts as the answer's.
  void write_answer(std::string_view text, const std::string& end_mark) {
    std::vector<int> header;
    encoder_.encode(pending_, are_text, header, !item_.tokens.empty());
    const std::ptrdiff_t start = std::ssize(item_.tokens);
    write_text(text);
    flush();
    const auto first =
        std::mismatch(item_.tokens.begin() + start, item_.tokens.end(), header.begin(), header.end()).first;
    item_.is_learned.resize(first - item_.tokens.begin(), false);
    encoder_.encode(end_mark, are_tokens, item_.tokens, true);
    item_.is_learned.resize(item_.tokens.size(), true);
  }

  TokenizedItem finish() {
    flush();
    item_.is_learned.resize(item_.tokens.size(), false);
    return std::move(item_);
  }

 private:
  void flush() {
    encoder_.encode(std::exchange(pending_, {}), are_text, item_.tokens, !item_.tokens.empty());
  }

  const Tokenizer& tokenizer_;
  Tokenizer::Encoder& encoder_;
  std::string pending_;  // The text since the last special token.
  TokenizedItem item_{TextItem::conversation};
};

class BuiltInChat : public Chat {
 public:
  BuiltInChat(const TextRule& rule, const Tokenizer& tokenizer)
      : format_(format_of(rule)), system_prompt_(rule.system_prompt), tokenizer_(tokenizer) {}

  TokenizedItem encode(const Conversation& conversation, bool awaits_answer,
                       Tokenizer::Encoder& encoder) const override {
    const Json& messages = conversation.messages;
    ChatWriter writer(tokenizer_, encoder);
    writer.write_marks(format_.start);
    if (!system_prompt_.empty() && (messages.empty() || messages[0]["role"] != Json("system")))
      write_message("system", system_prompt_, false, writer);
    // These formats have a place only for the content of three roles.
    PartCounts parts;
    for (const auto& variable : conversation.variables.items()) ++parts[variable.key()].dropped;
    for (std::size_t i = 0; i < messages.size(); ++i) {
      const std::string role = messages[i]["role"];
      const bool has_place = role != "tool" && role != "developer";
      if (has_place)
        write_message(role, joined_text(messages[i]["content"]), conversation.is_learned[i], writer);
      ++(has_place ? parts[role].written : parts[role].dropped);
      for (const auto& entry : messages[i].items()) {
        if (entry.key() != "role" && entry.key() != "content") ++parts[entry.key()].dropped;
      }
    }
    if (awaits_answer) write_header("assistant", writer);
    TokenizedItem item = writer.finish();
    item.parts = std::move(parts);
    return item;
  }

  std::string end_mark() const override { return format_.close.front(); }

 private:
  void write_header(const std::string& role, ChatWriter& writer) const {
    writer.write_marks(format_.open);
    writer.write_text(role);
    writer.write_marks(format_.separator);
  }

  void write_message(const std::string& role, std::string_view content, bool is_learned,
                     ChatWriter& writer) const {
    write_header(role, writer);
    if (format_.trims_content) content = without_leading_space(without_trailing_space(content));
    is_learned ? writer.write_answer(content, end_mark()) : writer.write_text(content);
    writer.write_marks(std::span(format_.close).subspan(is_learned ? 1 : 0));
  }

  const ChatFormat& format_;
  const std::string& system_prompt_;
  const Tokenizer& tokenizer_;
};

}  // namespace

std::unique_ptr<Chat> make_built_in_chat(const TextRule& rule, const Tokenizer& tokenizer) {
  return std::make_unique<BuiltInChat>(rule, tokenizer);
}

// Every text is written as a JSON string, which Jinja reads as the same string and never as code.
std::string template_of_built_in_format(const TextRule& rule) {
  const ChatFormat& format = format_of(rule);
  const auto literal = [](const ChatFormat::Marks& marks) {
    return json_text(fmt::format("{}", fmt::join(marks, "")));
  };
  const auto header = [&](const char* role) {
    return fmt::format("{} + {} + {}", literal(format.open), role, literal(format.separator));
  };
  const auto message = [&](const char* role, const std::string& content) {
    return fmt::format("{{{{ {} + ({}{}) + {} }}}}", header(role), content,
                       format.trims_content ? " | trim" : "", literal(format.close));
  };
  std::string text = "{{ " + literal(format.start) + " }}";
  if (!rule.system_prompt.empty())
    text += "{% if messages[0]['role'] != 'system' %}" + message("'system'", json_text(rule.system_prompt)) +
            "{% endif %}";
  return text + "{% for message in messages %}" + message("message['role']", "message['content']") +
         "{% endfor %}{% if add_generation_prompt %}{{ " + header("'assistant'") + " }}{% endif %}";
}

}  // namespace gputrain
