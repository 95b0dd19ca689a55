// Writes conversations by the model's own template.
#include <algorithm>

#include "runtime/base/text.hpp"
#include "runtime/kinds/text/chat/answer_spans.hpp"

namespace gputrain {
namespace {

class TemplateChat : public Chat {
 public:
  TemplateChat(const TextRule& rule, const Tokenizer& tokenizer)
      : tokenizer_(tokenizer), renderer_(rule.chat_template, rule) {
    if (!rule.tool_template.empty()) tool_renderer_.emplace(rule.tool_template, rule);
    // A template may end the last answer with another mark than the earlier ones, or with none.
    const std::string exchange =
        R"([{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"})";
    const std::string last = text_after_answer(renderer_.probe(exchange + "]"));
    const std::string earlier =
        text_after_answer(renderer_.probe(exchange + R"(, {"role": "user", "content": "R"}])"));
    end_marks_ = {tokenizer.find_special_in(last).value_or(std::string(trimmed(last))),
                  tokenizer.find_special_in(earlier).value_or("")};
    // Other marks may come before the model's end token, if every answer has that.
    if (const std::string& end = rule.end_token;
        !end.empty() && last.find(end) != std::string::npos && earlier.find(end) != std::string::npos)
      end_marks_.insert(end_marks_.begin(), end);
    std::erase(end_marks_, "");
  }

  TokenizedItem encode(const Conversation& conversation, bool awaits_answer,
                       Tokenizer::Encoder& encoder) const override {
    const ChatRenderer& renderer =
        tool_renderer_ && conversation.variables.contains("tools") ? *tool_renderer_ : renderer_;
    const TemplateInput input = renderer.prepare(conversation);
    const jinja::Text text = renderer.render(input, input.messages.size(), awaits_answer);
    const auto is_templates_own = [&](const TextSpan& span) {
      return std::all_of(&text.origins[span.begin], &text.origins[span.end],
                         [&](jinja::Origin origin) { return input.part_of(origin) == nullptr; });
    };
    TokenizedItem item{TextItem::conversation};
    const std::vector<TextSpan> answers = find_answers(renderer, conversation, input, text, end_marks_);
    item.is_learned = encoder.encode_spans(text.bytes, is_templates_own, answers, item.tokens);
    const auto has_mark = [&](const TextSpan& span) {
      const std::string_view answer = std::string_view(text.bytes).substr(span.begin, span.end - span.begin);
      return tokenizer_.find_special_in(answer) ||
             (!end_marks_.empty() && answer.find(end_marks_.front()) != std::string::npos);
    };
    item.has_only_open_answers = !answers.empty() && std::ranges::none_of(answers, has_mark);
    std::vector<bool> is_written(input.parts.size() + 1);
    for (const jinja::Origin origin : text.origins) is_written[jinja::without_flags(origin)] = true;
    for (std::size_t i = 0; i < input.parts.size(); ++i) {
      PartCount& count = item.parts[input.parts[i].name];
      ++(is_written[i + 1] ? count.written : count.dropped);
    }
    return item;
  }

  std::string end_mark() const override { return end_marks_.empty() ? "" : end_marks_.front(); }

 private:
  // Returns the template's own text between the made-up answer and the next message.
  static std::string text_after_answer(const jinja::Text& text) {
    const auto is_given = [&](std::size_t at) { return jinja::without_flags(text.origins[at]) != 0; };
    std::size_t begin = 0;
    while (begin < text.size() && !(is_given(begin) && text.bytes[begin] == 'A')) ++begin;
    begin = std::min(begin + 1, text.size());
    std::size_t end = begin;
    while (end < text.size() && !is_given(end)) ++end;
    return text.bytes.substr(begin, end - begin);
  }

  const Tokenizer& tokenizer_;
  ChatRenderer renderer_;
  std::optional<ChatRenderer> tool_renderer_;
  std::vector<std::string> end_marks_;
};

}  // namespace

std::unique_ptr<Chat> make_template_chat(const TextRule& rule, const Tokenizer& tokenizer) {
  return std::make_unique<TemplateChat>(rule, tokenizer);
}

}  // namespace gputrain
