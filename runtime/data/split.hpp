// Which samples a run trains on, and which it validates on.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "runtime/data/dataset_types.hpp"

namespace gputrain {

struct Split {
  std::vector<int> train, val;
};

inline std::vector<int> first_rows(std::int64_t count) {
  std::vector<int> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

// Takes evenly spaced samples from a shuffle sorted by class, so each class gives its part to within one.
inline Split split_off_validation(const DataSettings& data, std::int64_t count,
                                  const std::function<double(int row)>& class_of) {
  const nn::RandomKey key = nn::random_key(data.split_seed, nn::RandomUse::split);
  std::vector<int> rows = first_rows(count);
  if (data.val_fraction == 0) return {rows, {}};
  std::ranges::sort(rows, {}, [&](int row) { return std::pair(class_of(row), key.at(row).bits); });
  Split split;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const bool is_due = std::llround(static_cast<double>(i + 1) * data.val_fraction) > std::ssize(split.val);
    (is_due ? split.val : split.train).push_back(rows[i]);
  }
  std::ranges::sort(split.train);
  std::ranges::sort(split.val);
  return split;
}

// Rows of the training set, and of the validation set if there is one, else of the training set too.
inline Split split_for(DataUse use, const Settings& settings, std::int64_t train_count,
                       std::optional<std::int64_t> val_count,
                       const std::function<double(int row)>& class_of) {
  const bool uses_all = use == DataUse::evaluate_all || use == DataUse::predict;
  Split split = val_count  ? Split{first_rows(train_count), first_rows(*val_count)}
                : uses_all ? Split{{}, first_rows(train_count)}
                           : split_off_validation(settings.data, train_count, class_of);
  if (use != DataUse::train) return {{}, split.val};
  if (const std::int64_t count = std::ssize(split.train); count < settings.train.batch_size) {
    settings.refuse("train.batch_size", "is " + std::to_string(settings.train.batch_size) +
                                            ", but there are only " + std::to_string(count) +
                                            " training samples\nlower it to " + std::to_string(count) +
                                            " or less");
  }
  return split;
}

}  // namespace gputrain
