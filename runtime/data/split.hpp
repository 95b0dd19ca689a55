// Decides which samples a run trains on, and which it validates on.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "runtime/data/array_pair.hpp"
#include "runtime/data/dataset_types.hpp"

namespace gputrain {

// A Split holds row indices in ascending order.
struct Split {
  std::vector<int> train, val;
};

inline std::vector<int> all_rows(std::int64_t count) {
  std::vector<int> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

// Makes a stratified split. The rows are shuffled and then sorted by class, and evenly spaced ones are held
// out, so every class contributes data.val_fraction of its rows, to within one.
inline Split stratified_split(const DataSettings& data, std::int64_t count,
                              const std::function<double(int row)>& class_of) {
  const nn::RandomKey key = nn::random_key(data.split_seed, nn::RandomUse::split);
  std::vector<int> rows = all_rows(count);
  if (data.val_fraction == 0) return {rows, {}};
  std::ranges::sort(rows, {}, [&](int row) { return std::pair(class_of(row), key.at(row).bits); });
  Split split;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const bool is_held_out =
        std::llround(static_cast<double>(i + 1) * data.val_fraction) > std::ssize(split.val);
    (is_held_out ? split.val : split.train).push_back(rows[i]);
  }
  std::ranges::sort(split.train);
  std::ranges::sort(split.val);
  return split;
}

// Rows of one group stay on one side, as do rows of one time. With times, the latest are held out, and
// otherwise groups at random.
Split split_by_keys(const Settings& settings, const SplitKeys& keys);

inline void check_enough_to_train(const Settings& settings, std::int64_t count) {
  if (count == 0) settings.refuse("data.val_fraction", "leaves no sample to train on\nlower it");
  if (count < settings.train.batch_size && settings.train.states_batch_size) {
    settings.refuse("train.batch_size", "is " + std::to_string(settings.train.batch_size) +
                                            ", but there are only " + std::to_string(count) +
                                            " training samples\nlower it to " + std::to_string(count) +
                                            " or less");
  }
}

// Chooses the rows for `use`. `val_count` is the size of the data's own validation set, if it has one, and
// the result's `val` then indexes that set. Otherwise both lists index the training set.
inline Split split_rows(DataUse use, const Settings& settings, std::int64_t train_count,
                        std::optional<std::int64_t> val_count, const std::function<double(int row)>& class_of,
                        const SplitKeys& keys = {}) {
  const bool uses_all = use == DataUse::evaluate_all || use == DataUse::predict;
  Split split = val_count         ? Split{all_rows(train_count), all_rows(*val_count)}
                : uses_all        ? Split{{}, all_rows(train_count)}
                : keys.rows() > 0 ? split_by_keys(settings, keys)
                                  : stratified_split(settings.data, train_count, class_of);
  if (use != DataUse::train) return {{}, split.val};
  check_enough_to_train(settings, std::ssize(split.train));
  return split;
}

}  // namespace gputrain
