// Writes conversations by the model's own template, and finds the answers in its text.
#include <algorithm>

#include "runtime/base/text.hpp"
#include "runtime/base/unicode.hpp"
#include "runtime/kinds/text/chat/chat_renderer.hpp"

namespace gputrain {
namespace {

// A stretch of the text that came from one message.
struct Run {
  std::size_t begin = 0, end = 0;
  int message = 0;
};

std::vector<Run> runs_in(const jinja::Text& text, const TemplateInput& input) {
  std::vector<Run> runs;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const TemplateInput::Part* part = input.part_of(text.origins[at]);
    if (part == nullptr) continue;
    if (runs.empty() || runs.back().end != at || runs.back().message != part->message)
      runs.push_back({at, at, part->message});
    ++runs.back().end;
  }
  return runs;
}

// Returns how much of `text` starts as `model` does. Two different marks may start alike, so unless the text
// has all of the model, the part is cut back to a whole mark or word.
std::size_t shared_start(std::string_view text, std::string_view model) {
  const std::size_t length = std::ranges::mismatch(text, model).in1 - text.begin();
  return length < model.size() ? text.substr(0, length).find_last_of(">] \n") + 1 : length;
}

// Returns where the longest end of `model` that the text has ends in it, or 0 if that is too short to be a
// header.
std::size_t after_shared_end(std::string_view text, std::string_view model) {
  constexpr std::size_t shortest_header = 4;
  constexpr std::size_t longest_header = 256;
  for (std::size_t size = std::min(model.size(), longest_header); size >= shortest_header; --size) {
    if (const std::size_t at = text.find(model.substr(model.size() - size)); at != std::string::npos)
      return at + size;
  }
  return 0;
}

// Finds the parts that the assistant would have written, which are those to learn. `text` is the rendering of
// the whole conversation.
class AnswerFinder {
 public:
  AnswerFinder(const ChatRenderer& renderer, const Conversation& conversation, const TemplateInput& input,
               const jinja::Text& text)
      : renderer_(renderer),
        conversation_(conversation),
        input_(input),
        text_(text),
        bytes_(text.bytes),
        runs_(runs_in(text, input)) {
    for (std::size_t i = 0; i < runs_.size(); ++i)
      runs_of_.try_emplace(runs_[i].message, TextSpan{i}).first->second.end = i + 1;
  }

  // An answer runs up to and including one of `end_marks`, unless the template marks the answers itself. The
  // spans are in order.
  std::vector<TextSpan> find(const std::vector<std::string>& end_marks) {
    if (renderer_.marks_generation()) return marked_spans();
    std::vector<TextSpan> spans;
    for (int message = 0; message < std::ssize(conversation_.is_learned); ++message) {
      if (conversation_.is_learned[message]) spans.push_back(span_of(message, end_marks));
    }
    std::ranges::sort(spans, {}, &TextSpan::begin);
    return spans;
  }

 private:
  // A marked block belongs to the last answer that shows in it. One that shows none is that of the next
  // answer if that is empty, and otherwise goes with the block before it.
  std::vector<TextSpan> marked_spans() const {
    const auto has = [&](std::size_t at, jinja::Origin flag) {
      return at < text_.size() && (text_.origins[at] & flag) != 0;
    };
    const int count = static_cast<int>(conversation_.is_learned.size());
    std::vector<TextSpan> spans;
    int answer = -1;
    for (std::size_t begin = 0, end = 0; begin < text_.size(); begin = std::max(end, begin + 1)) {
      if (!has(begin, jinja::generated_flag)) continue;
      int next = answer + 1;
      while (next < count && role_of(next) != "assistant") ++next;
      if (next < count && !runs_of_.contains(next)) answer = next;
      for (end = begin;
           has(end, jinja::generated_flag) && (end == begin || !has(end, jinja::starts_block_flag)); ++end) {
        const TemplateInput::Part* part = input_.part_of(text_.origins[end]);
        if (part != nullptr && part->message >= 0 && role_of(part->message) == "assistant")
          answer = part->message;
      }
      if (answer < 0 || conversation_.is_learned[answer]) spans.push_back({begin, end});
    }
    return spans;
  }

  // Returns the span of an assistant's message. It lies between the text of the messages around it.
  TextSpan span_of(int message, const std::vector<std::string>& end_marks) {
    const auto own = runs_of_.lower_bound(message);
    const bool has_text = own != runs_of_.end() && own->first == message;
    const std::size_t first = has_text                  ? own->second.begin
                              : own == runs_of_.begin() ? 0
                                                        : std::prev(own)->second.end;
    const std::size_t begin = after_header(message, first, has_text);
    std::size_t last_own = begin;
    std::size_t next = first;
    for (; next < runs_.size() && runs_[next].message <= message; ++next) {
      if (runs_[next].message == message) last_own = runs_[next].end;
    }
    const std::string_view rest = bytes_.substr(last_own, start_of_run(next) - last_own);
    for (const std::string& mark : end_marks) {
      if (const std::size_t at = rest.find(mark); at != std::string::npos)
        return {begin, last_own + at + mark.size()};
    }
    return {begin,
            has_text ? std::max(runs_[first].end, end_without_mark(message, runs_[first].begin)) : begin};
  }

  const std::string& role_of(int message) const {
    return conversation_.messages[message]["role"].get_ref<const std::string&>();
  }
  std::size_t start_of_run(std::size_t index) const {
    return index < runs_.size() ? runs_[index].begin : text_.size();
  }

  // Returns what the template writes after the text of the earlier messages when it asks for this answer.
  std::optional<std::string> lead_of(int message) const {
    const std::optional<jinja::Text> prompt = renderer_.try_to_render(input_, message, true);
    if (!prompt) return std::nullopt;
    const std::vector<Run> runs = runs_in(*prompt, input_);
    return prompt->bytes.substr(runs.empty() ? 0 : runs.back().end);
  }

  // The answer starts where the text parts from the prompt that would have asked for it.
  std::size_t after_header(int message, std::size_t first_run, bool has_text) {
    const std::size_t start = first_run > 0 ? runs_[first_run - 1].end : 0;
    const std::string_view between = bytes_.substr(start, start_of_run(first_run) - start);
    // Answers with the same text before them have the same lead. Rendering it each time would take quadratic
    // time.
    if (has_text && header_lengths_.contains(between)) return start + header_lengths_.at(between);
    const std::string lead = lead_of(message).value_or(std::string(has_text ? between : ""));
    std::size_t length = shared_start(between, lead);
    // A template may add something to the last question, which the earlier ones lack.
    if (length == 0) length = after_shared_end(between, lead);
    if (has_text) header_lengths_[between] = length;
    return start + length;
  }

  // The answer then goes as far as it would if it were the last message.
  std::size_t end_without_mark(int message, std::size_t first_own) const {
    const jinja::Text alone = renderer_.render(input_, message + 1, false);
    const std::vector<Run> runs = runs_in(alone, input_);
    const auto own = std::ranges::find(runs, message, &Run::message);
    const std::string_view answer =
        std::string_view(alone.bytes).substr(own != runs.end() ? own->begin : alone.size());
    return first_own +
           without_trailing_space(answer.substr(0, shared_start(bytes_.substr(first_own), answer))).size();
  }

  const ChatRenderer& renderer_;
  const Conversation& conversation_;
  const TemplateInput& input_;
  const jinja::Text& text_;
  std::string_view bytes_;
  std::vector<Run> runs_;
  std::map<int, TextSpan> runs_of_;  // The indices from each message's first run to its last.
  std::map<std::string_view, std::size_t> header_lengths_;
};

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
    const std::vector<TextSpan> answers = AnswerFinder(renderer, conversation, input, text).find(end_marks_);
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
