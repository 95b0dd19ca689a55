#include "runtime/kinds/text/text_codec.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/base/text.hpp"
#include "runtime/base/unicode.hpp"
#include "runtime/kinds/text/text_rule.hpp"

namespace gputrain {
namespace {

using enum Tokenizer::Specials;

// Encodes a conversation as its whole text would be encoded. Only the marks count as special tokens.
class ChatWriter {
 public:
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
    encoder_.encode(pending_, are_text, header);
    const std::ptrdiff_t start = std::ssize(item_.tokens);
    write_text(text);
    flush();
    const auto first =
        std::mismatch(item_.tokens.begin() + start, item_.tokens.end(), header.begin(), header.end()).first;
    item_.is_learned.resize(first - item_.tokens.begin(), false);
    encoder_.encode(end_mark, are_tokens, item_.tokens);
    item_.is_learned.resize(item_.tokens.size(), true);
  }

  TokenizedItem finish() {
    flush();
    item_.is_learned.resize(item_.tokens.size(), false);
    return std::move(item_);
  }

 private:
  void flush() { encoder_.encode(std::exchange(pending_, {}), are_text, item_.tokens); }

  const Tokenizer& tokenizer_;
  Tokenizer::Encoder& encoder_;
  std::string pending_;  // The text since the last special token.
  TokenizedItem item_{TextItem::conversation};
};

}  // namespace

TextRule choose_text_rule(const DataJob& job) {
  const auto& tokens = job.options<TextOptions>();
  auto rule = job.trained_schema().attachment.get<std::optional<TextRule>>();
  if (rule && job.resumes()) return *rule;
  const std::optional<fs::path> source = tokens.tokenizer || rule ? tokens.tokenizer : job.model_weights;
  if (source) rule = find_text_rule(*source);
  if (!rule)
    job.refuse("data.tokenizer",
               fmt::format("is needed, since {} no tokenizer.json\nname a model that has the right one, such "
                           "as hf:openai-community/gpt2, or write `bytes`",
                           source ? printable(source->string()) + " has" : "a model from scratch has"));
  if (tokens.chat_format || tokens.system_prompt) rule->chat_template.clear();
  rule->chat_format = tokens.chat_format.value_or(rule->chat_format);
  rule->system_prompt = tokens.system_prompt.value_or(rule->system_prompt);
  return *std::move(rule);
}

const ChatFormat& ChatFormat::of(const TextRule& rule) {
  static const ChatFormat chatml{{}, {"<|im_start|>"}, {"\n"}, {"<|im_end|>", "\n"}};
  static const ChatFormat llama3{
      {"<|begin_of_text|>"}, {"<|start_header_id|>"}, {"<|end_header_id|>", "\n\n"}, {"<|eot_id|>"}, true};
  if (rule.chat_format.empty())
    throw InputError(
        "is a conversation, and the tokenizer has neither the chat format of ChatML nor that of Llama "
        "3\nchoose one with --set data.chat_format=chatml, or use plain prompts");
  return rule.chat_format == "llama3" ? llama3 : chatml;
}

TextCodec::TextCodec(TextRule rule)
    : rule_(std::move(rule)), tokenizer_(rule_.tokenizer.empty() ? Tokenizer() : Tokenizer(rule_.tokenizer)) {
  // The other names serve tokenizers whose configuration states none, as GPT-2's does not.
  for (const char* name : {rule_.end_token.c_str(), "<|endoftext|>", "<|end_of_text|>", "</s>"}) {
    if (!end_token_) end_token_ = tokenizer_.find_added(name);
  }
}

// A prompt is encoded by itself, as it will be when the model is asked to continue it.
TokenizedItem TextCodec::encode(const TextItem& item, Tokenizer::Encoder& encoder) const {
  TokenizedItem result = item.kind == TextItem::conversation ? encode_chat(item.messages, false, encoder)
                                                             : TokenizedItem{item.kind};
  result.is_muted = item.is_muted;
  if (item.kind == TextItem::conversation) return result;
  encoder.encode(item.text, item.kind == TextItem::document ? are_tokens : are_text, result.tokens);
  if (item.kind == TextItem::document) return result;
  result.is_learned.resize(result.tokens.size(), false);
  encoder.encode(item.answer, are_text, result.tokens);
  result.is_learned.resize(result.tokens.size(), !item.is_muted);
  return result;
}

void TextCodec::add_start_and_end(TokenizedItem& item) const {
  if (item.kind == TextItem::conversation) return;
  const std::vector<int>& start = tokenizer_.start_tokens();
  item.tokens.insert(item.tokens.begin(), start.begin(), start.end());
  if (end_token_) item.tokens.push_back(*end_token_);
  if (item.kind == TextItem::document) return;
  item.is_learned.insert(item.is_learned.begin(), start.size(), false);
  item.is_learned.resize(item.tokens.size(), !item.is_muted);
}

TokenizedItem TextCodec::encode_chat(std::vector<ChatMessage> messages, bool awaits_answer,
                                     Tokenizer::Encoder& encoder) const {
  const ChatFormat& format = ChatFormat::of(rule_);
  if (!rule_.system_prompt.empty() && (messages.empty() || messages.front().role != "system"))
    messages.insert(messages.begin(), {"system", rule_.system_prompt});
  ChatWriter writer(tokenizer_, encoder);
  const auto write_header = [&](const std::string& role) {
    writer.write_marks(format.open);
    writer.write_text(role);
    writer.write_marks(format.separator);
  };
  writer.write_marks(format.start);
  for (const ChatMessage& message : messages) {
    write_header(message.role);
    const std::string_view content = format.trims_content
                                         ? without_leading_space(without_trailing_space(message.content))
                                         : message.content;
    message.is_learned ? writer.write_answer(content, format.close.front()) : writer.write_text(content);
    writer.write_marks(std::span(format.close).subspan(message.is_learned ? 1 : 0));
  }
  if (awaits_answer) write_header("assistant");
  return writer.finish();
}

std::vector<int> TextCodec::encode_prompt(const std::string& prompt, bool is_chat) const {
  Tokenizer::Encoder encoder(tokenizer_);
  if (is_chat) return encode_chat({{"user", prompt}}, true, encoder).tokens;
  std::vector<int> tokens = tokenizer_.start_tokens();
  encoder.encode(prompt, are_text, tokens);
  if (tokens.empty() && end_token_) tokens.push_back(*end_token_);  // A new document follows that token.
  return tokens;
}

std::vector<std::vector<int>> TextCodec::endings(bool is_chat) const {
  std::vector<std::vector<int>> result;
  if (end_token_) result.push_back({*end_token_});
  if (is_chat)
    Tokenizer::Encoder(tokenizer_)
        .encode(ChatFormat::of(rule_).close.front(), are_tokens, result.emplace_back());
  std::erase(result, std::vector<int>());
  return result;
}

}  // namespace gputrain
