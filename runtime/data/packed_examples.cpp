#include "runtime/data/packed_examples.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/base/text.hpp"
#include "runtime/data/split.hpp"
#include "runtime/formats/token_file.hpp"

namespace gputrain {
namespace {

constexpr std::int64_t max_example_tokens = 1 << 30;

int without_flags(int token) { return token & (is_learned_flag - 1); }
bool is_answer(int token) { return (token & is_learned_flag) != 0; }

// Nothing is learned from the tokens after the last answer. No token predicts the first.
std::span<const int> up_to_last_answer(std::span<const int> example) {
  while (example.size() > 1 && !is_answer(example.back())) example = example.first(example.size() - 1);
  return example.size() > 1 ? example : std::span<const int>();
}

SamplePrompt prompt_of(std::span<const int> example) {
  const auto answer = std::find_if(example.begin() + 1, example.end(), is_answer);
  SamplePrompt prompt;
  std::transform(example.begin(), answer, std::back_inserter(prompt.tokens), without_flags);
  std::transform(answer, std::find_if_not(answer, example.end(), is_answer),
                 std::back_inserter(prompt.expected), without_flags);
  return prompt;
}

}  // namespace

PackedExamples::PackedExamples(const Settings& settings, DataUse use, int context, const CachedText& train,
                               const std::optional<CachedText>& val, std::vector<std::string>& notes)
    : context_(context) {
  const std::vector<Example> all = load(settings, "data.train", train, notes);
  const std::vector<Example> stated_val =
      val ? load(settings, "data.val", *val, notes) : std::vector<Example>();
  const Split split = val ? Split{all_rows(std::ssize(all)), all_rows(std::ssize(stated_val))}
                      : use == DataUse::evaluate_all
                          ? Split{{}, all_rows(std::ssize(all))}
                          : stratified_split(settings.data, std::ssize(all), [](int) { return 0; });
  const auto choose = [](const std::vector<Example>& examples, const std::vector<int>& indices) {
    std::vector<Example> chosen(indices.size());
    std::ranges::transform(indices, chosen.begin(), [&](int index) { return examples[index]; });
    return chosen;
  };
  const std::vector<Example> trained =
      use == DataUse::train ? choose(all, split.train) : std::vector<Example>();
  const std::vector<Example> validated = choose(val ? stated_val : all, split.val);
  pack(trained, settings.data.split_seed);
  train_rows_ = std::ssize(rows_);
  pack(validated, settings.data.split_seed);
  for (const Example& example : validated.empty() ? trained : validated) {
    if (prompts_.size() < SamplePrompt::count) prompts_.push_back(prompt_of(example));
  }
  if (trained.empty()) return;
  double tokens = 0;
  for (const Example& example : trained) tokens += static_cast<double>(example.size() - 1);
  notes.push_back(
      fmt::format("training packs {} into {} of {} tokens, which are {:.0f}% full{}",
                  counted(std::ssize(trained), "example"), counted(train_rows_, "sample"), context,
                  std::floor(100 * tokens / static_cast<double>(train_rows_ * context)),
                  train_rows_ < 32 ? "; a lower data.context gives more samples, and so more steps" : ""));
}

std::vector<PackedExamples::Example> PackedExamples::load(const Settings& settings, const char* key,
                                                          const CachedText& text,
                                                          std::vector<std::string>& notes) {
  const TokenFile file(text.file);
  if (file.size() > max_example_tokens)
    settings.refuse(key,
                    "has examples of more than 2^30 tokens in all, which is the limit\nuse a part of them");
  std::vector<int>& tokens = tokens_.emplace_back(file.size());
  file.read(0, tokens, 2 * starts_example_flag);
  std::vector<Example> examples;
  std::int64_t cut = 0;
  std::int64_t too_long = 0;
  std::int64_t unanswered = 0;
  for (auto begin = tokens.begin(), end = begin; begin != tokens.end(); begin = end) {
    end = std::find_if(begin + 1, tokens.end(), [](int token) { return (token & starts_example_flag) != 0; });
    const Example whole = up_to_last_answer({begin, end});
    const Example kept = up_to_last_answer(whole.first(std::min(whole.size(), context_ + 1)));
    if (!kept.empty()) examples.push_back(kept);
    if (whole.empty() || kept.size() < whole.size())
      ++(whole.empty() ? unanswered : kept.empty() ? too_long : cut);
  }
  if (examples.empty())
    settings.refuse(
        key, too_long > 0
                 ? fmt::format("has no answer within the first {} tokens of an example\nraise data.context",
                               context_)
                 : "has no answer to learn\ngive each conversation a message with the role assistant");
  if (cut > 0)
    notes.push_back(fmt::format("{} has {} that data.context cuts at the end", key, counted(cut, "example")));
  if (too_long > 0)
    notes.push_back(fmt::format("dropped {} of {} with no answer within data.context",
                                counted(too_long, "example"), key));
  if (unanswered > 0)
    notes.push_back(fmt::format("dropped {} of {} with no answer", counted(unanswered, "example"), key));
  return examples;
}

// Each example, the longest first, goes to the fullest row that has room for it. A row's last example needs
// no separator, so a row has room for one token more than the context.
void PackedExamples::pack(std::vector<Example> examples, std::uint64_t seed) {
  const nn::RandomKey key = nn::random_key(seed, nn::RandomUse::order);
  std::vector<int> order = all_rows(std::ssize(examples));
  std::ranges::sort(order, std::greater(),
                    [&](int i) { return std::pair(examples[i].size(), key.at(i).bits); });
  std::multimap<std::size_t, std::size_t> rows_by_room;
  for (const int index : order) {
    const Example& example = examples[index];
    auto fullest = rows_by_room.lower_bound(example.size());
    if (fullest == rows_by_room.end()) {
      fullest = rows_by_room.emplace(context_ + 1, rows_.size());
      rows_.emplace_back();
    }
    const auto [room, row] = *fullest;
    rows_by_room.erase(fullest);
    rows_[row].push_back(example);
    rows_by_room.emplace(room - example.size(), row);
  }
}

void PackedExamples::read(std::int64_t row, std::span<int> input, std::span<int> target) const {
  std::ranges::fill(input, separator);
  std::ranges::fill(target, nn::ignored_label);
  std::size_t start = 0;
  for (const Example& example : rows_[row]) {
    for (std::size_t i = 0; i + 1 < example.size(); ++i) {
      input[start + i] = without_flags(example[i]);
      if (is_answer(example[i + 1])) target[start + i] = without_flags(example[i + 1]);
    }
    start += example.size();
  }
}

}  // namespace gputrain
