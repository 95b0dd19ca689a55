// Packs prompts and conversations into rows of the context's length.
#pragma once

#include "runtime/data/split.hpp"
#include "runtime/kinds/text/text_cache.hpp"

namespace gputrain {

class PackedExamples {
 public:
  // This takes the place of each example's last token among the inputs, and fills the rest of a row. As the
  // end token of a DataLayout, it keeps the examples apart.
  static constexpr int separator = -2;

  // Holds out data.val_fraction unless there is a `val`. `dataset` gets notes and prompts. Throws InputError.
  PackedExamples(const DataJob& job, const CachedText& train, const std::optional<CachedText>& val,
                 bool share_named_files, Dataset& dataset);

  int context() const { return static_cast<int>(context_); }
  std::int64_t train_rows() const { return train_rows_; }
  std::int64_t val_rows() const { return std::ssize(rows_) - train_rows_; }
  // The rows of the validation are numbered after the others. Only the tokens of answers become targets.
  void read(std::int64_t row, std::span<int> input, std::span<int> target) const;

 private:
  using Example = std::span<const int>;  // Its tokens have the flags of the cache.

  // The examples of data.train or data.val that have an answer.
  struct Set {
    const char* key;
    std::vector<Example> examples;
    Ledger ledger;
  };

  Set load(const DataJob& job, const char* key, const CachedText& text);
  void fit_context(const DataJob& job, const std::vector<Set>& sets);
  Example within_context(const Example& example) const;
  void record_cuts(const DataJob& job, Set& set) const;
  void pack(std::vector<Example> examples, std::uint64_t seed);

  std::size_t context_;
  std::vector<std::vector<int>> tokens_;  // One for each file of the cache.
  std::vector<std::vector<Example>> rows_;
  std::int64_t train_rows_ = 0;
};

}  // namespace gputrain
