// Decides which samples a run trains on and which it validates on, so that no sample has a copy on the other
// side. Every function throws InputError.
#pragma once

#include <functional>
#include <numeric>

#include "runtime/data/dataset.hpp"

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

// Each row's value of data.split_by and of data.split_order. Either list may be empty.
struct SplitKeys {
  std::vector<double> groups, times;

  std::size_t rows() const { return std::max(groups.size(), times.size()); }
};

// A hash of each row, which copies share. Both lists are empty for data that repeats by nature.
struct RowHashes {
  std::vector<std::uint64_t> train, val;
  bool may_agree_by_chance = false;  // True for the rows of a narrow table.
};

struct RowsToSplit {
  std::int64_t count = 0;
  std::optional<std::int64_t> val_count;  // The size of the data's own validation set, if it has one.
  std::function<RowHashes()> hash;        // It is called only if copies matter.
  std::function<double(int row)> class_of = [](int /*row*/) { return 0; };
  SplitKeys keys;
  bool holds_out_last = false;           // True if rows resemble their neighbours, as windows of a text do.
  bool is_val_the_training_set = false;  // True if the config names the same files for both.
};

// Chooses the rows for the request. If the data has a validation set of its own, the result's `val` indexes
// that set. Otherwise both lists index the training set.
Split split_rows(const DataJob& job, const RowsToSplit& rows, Dataset& dataset);

// Returns whether the request makes or repeats a run's split under rules that look for copies.
bool minds_copies(const DataJob& job);

// Refuses a given validation set of which over 5% has a copy in the training set, and notes a smaller
// overlap. `noun` is what `copies` and `count` count.
void check_overlap(const DataJob& job, std::int64_t copies, std::int64_t count, const char* noun,
                   std::vector<std::string>& notes);

void check_enough_to_train(const DataJob& job, std::int64_t count);

}  // namespace gputrain
