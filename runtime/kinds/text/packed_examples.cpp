#include "runtime/kinds/text/packed_examples.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/base/hash.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/split.hpp"
#include "runtime/data/transformed.hpp"
#include "runtime/kinds/text/token_file.hpp"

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

PackedExamples::PackedExamples(const DataJob& job, const CachedText& train,
                               const std::optional<CachedText>& val, bool share_named_files, Dataset& dataset)
    : context_(job.options<TextOptions>().context.value_or(0)) {
  std::vector<Set> sets{load(job, "data.train", train)};
  if (val) sets.push_back(load(job, "data.val", *val));
  fit_context(job, sets);
  for (Set& set : sets) {
    if (val && &set == &sets.front() && job.use != DataUse::train) continue;
    record_cuts(job, set);
    set.ledger.settle(job, dataset.notes);
    // Later rules split first, so that the context has no say in which examples are held out.
    if (job.rules() < DataRules::version_3)
      std::erase_if(set.examples, [&](const Example& example) { return within_context(example).empty(); });
  }
  const auto hash = [&] {
    return RowHashes{
        transformed(sets.front().examples, hash_of<Example>),
        val ? transformed(sets.back().examples, hash_of<Example>) : std::vector<std::uint64_t>()};
  };
  const Split split =
      split_rows(job,
                 {.count = std::ssize(sets.front().examples),
                  .val_count = val ? std::optional(std::ssize(sets.back().examples)) : std::nullopt,
                  .hash = hash,
                  .is_val_the_training_set = share_named_files},
                 dataset);
  const auto choose = [&](const Set& set, const std::vector<int>& indices) {
    auto chosen = transformed(indices, [&](int index) { return within_context(set.examples[index]); });
    std::erase_if(chosen, std::ranges::empty);
    return chosen;
  };
  const std::vector<Example> trained = choose(sets.front(), split.train);
  const std::vector<Example> validated = choose(sets.back(), split.val);
  pack(trained, job.data.split_seed);
  train_rows_ = std::ssize(rows_);
  pack(validated, job.data.split_seed);
  for (const Example& example : validated.empty() ? trained : validated) {
    if (dataset.prompts.size() < SamplePrompt::count) dataset.prompts.push_back(prompt_of(example));
  }
  if (trained.empty()) return;
  double tokens = 0;
  for (const Example& example : trained) tokens += static_cast<double>(example.size() - 1);
  dataset.notes.push_back(fmt::format("training packs {} into {} of {} tokens, which are {:.0f}% full{}",
                                      counted(std::ssize(trained), "example"), counted(train_rows_, "sample"),
                                      context_,
                                      std::floor(100 * tokens / static_cast<double>(train_rows_ * context())),
                                      train_rows_ < 32 && job.states("data.context")
                                          ? "; a lower data.context gives more samples, and so more steps"
                                          : ""));
}

PackedExamples::Set PackedExamples::load(const DataJob& job, const char* key, const CachedText& text) {
  const TokenFile file(text.file);
  if (file.size() > max_example_tokens)
    job.refuse(key, "has examples of more than 2^30 tokens in all, which is the limit\nuse a part of them");
  std::vector<int>& tokens = tokens_.emplace_back(file.size());
  file.read(0, tokens, 2 * starts_example_flag);
  Set set{key, {}, Ledger(key)};
  std::int64_t unanswered = 0;
  for (auto begin = tokens.begin(), end = begin; begin != tokens.end(); begin = end) {
    end = std::find_if(begin + 1, tokens.end(), [](int token) { return (token & starts_example_flag) != 0; });
    const Example whole = up_to_last_answer({begin, end});
    whole.empty() ? static_cast<void>(++unanswered) : set.examples.push_back(whole);
  }
  if (set.examples.empty())
    job.refuse(key, "has no answer to learn\ngive each conversation a message with the role assistant");
  set.ledger.leave_out(
      {"dropped {count} of {set} with no answer", "example", "give each a message with the role assistant"},
      unanswered, unanswered - text.summary.muted);
  return set;
}

// The context holds the longest example, as far as the model's positions go. A small set gets one that is no
// longer than it needs, since a few full samples would give too few steps.
void PackedExamples::fit_context(const DataJob& job, const std::vector<Set>& sets) {
  const bool is_open = job.starts_a_run() && !job.states("data.context");
  if (!is_open && !job.may_lengthen_context) return;
  constexpr std::size_t wanted_samples = 64;
  std::size_t longest = 0;
  std::size_t total = 0;
  for (const Set& set : sets) {
    for (const Example& example : set.examples) {
      longest = std::max(longest, example.size() - 1);
      total += example.size();
    }
  }
  const std::size_t limit = job.model.tokens.value_or(nn::TokenLimits{.context = context()}).context;
  const std::size_t usual =
      is_open ? std::min(context_, nn::round_up<std::size_t>(total / wanted_samples, 64)) : context_;
  context_ =
      longest <= usual ? usual : std::min(nn::round_up<std::size_t>(longest, 64), std::max(limit, context_));
}

PackedExamples::Example PackedExamples::within_context(const Example& example) const {
  return up_to_last_answer(example.first(std::min(example.size(), context_ + 1)));
}

void PackedExamples::record_cuts(const DataJob& job, Set& set) const {
  std::int64_t cut = 0;
  std::int64_t dropped = 0;
  std::size_t longest = 0;
  for (const Example& example : set.examples) {
    longest = std::max(longest, example.size() - 1);
    if (example.size() > context_ + 1) ++(within_context(example).empty() ? dropped : cut);
  }
  const std::string remedy =
      fmt::format("raise data.context to {}, if the model has so many positions, or shorten them", longest);
  if (dropped == std::ssize(set.examples))
    job.refuse(set.key,
               fmt::format("has no answer within the first {} tokens of an example\n{}", context_, remedy));
  set.ledger.keep(std::ssize(set.examples) - cut - dropped);
  set.ledger.leave_out({"{set} has {count} that data.context cuts at the end", "example", remedy}, cut, cut);
  set.ledger.leave_out({"dropped {count} of {set} with no answer within data.context", "example", remedy},
                       dropped, dropped);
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
