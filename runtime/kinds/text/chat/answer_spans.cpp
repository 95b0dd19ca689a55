#include "runtime/kinds/text/chat/answer_spans.hpp"

#include <algorithm>

#include "runtime/base/unicode.hpp"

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

 private:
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

}  // namespace

std::vector<TextSpan> find_answers(const ChatRenderer& renderer, const Conversation& conversation,
                                   const TemplateInput& input, const jinja::Text& text,
                                   const std::vector<std::string>& end_marks) {
  AnswerFinder finder(renderer, conversation, input, text);
  if (renderer.marks_generation()) return finder.marked_spans();
  std::vector<TextSpan> spans;
  for (int message = 0; message < std::ssize(conversation.is_learned); ++message) {
    if (conversation.is_learned[message]) spans.push_back(finder.span_of(message, end_marks));
  }
  std::ranges::sort(spans, {}, &TextSpan::begin);
  return spans;
}

}  // namespace gputrain
