#include "runtime/data/split.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

// Returns for each row the first row that has the same hash.
std::vector<int> first_copies(std::int64_t count, const std::vector<std::uint64_t>& hashes) {
  std::vector<int> firsts = all_rows(count);
  std::vector<std::pair<std::uint64_t, int>> sorted(hashes.size());
  for (int row = 0; row < std::ssize(hashes); ++row) sorted[row] = {hashes[row], row};
  std::ranges::sort(sorted);
  for (std::size_t i = 1; i < sorted.size(); ++i) {
    if (sorted[i].first == sorted[i - 1].first) firsts[sorted[i].second] = firsts[sorted[i - 1].second];
  }
  return firsts;
}

// The rows are shuffled and then sorted by class, and evenly spaced ones are held out, so every class
// contributes data.val_fraction of its rows, to within one. A row's copies go where it goes.
Split stratified_split(const DataSettings& data, const RowsToSplit& rows, const std::vector<int>& firsts) {
  const nn::RandomKey key = nn::random_key(data.split_seed, nn::RandomUse::split);
  std::vector<std::int64_t> copies(firsts.size());
  for (const int first : firsts) ++copies[first];
  std::vector<std::tuple<double, std::uint64_t, int>> order;
  for (int row = 0; row < rows.count; ++row) {
    if (copies[row] > 0) order.emplace_back(rows.class_of(row), key.at(row).bits, row);
  }
  std::ranges::sort(order);
  std::vector<bool> is_held_out(firsts.size());
  std::int64_t seen = 0;
  std::int64_t held_out = 0;
  for (const auto& [label, draw, row] : order) {
    seen += copies[row];
    const std::int64_t lacking = std::llround(static_cast<double>(seen) * data.val_fraction) - held_out;
    is_held_out[row] = 2 * lacking >= copies[row] && (copies[row] == 1 || copies[row] < rows.count);
    if (is_held_out[row]) held_out += copies[row];
  }
  Split split;
  for (int row = 0; row < rows.count; ++row)
    (is_held_out[firsts[row]] ? split.val : split.train).push_back(row);
  return split;
}

// Rows of one group stay on one side, as do rows of one time. With times, the latest are held out, and
// otherwise groups at random.
Split split_by_keys(const DataJob& job, const SplitKeys& keys) {
  struct Group {
    double latest = -HUGE_VAL;
    std::uint64_t draw = 0;
    std::vector<int> rows;
  };
  const nn::RandomKey key = nn::random_key(job.data.split_seed, nn::RandomUse::split);
  std::map<double, Group> by_value;
  for (std::size_t row = 0; row < keys.rows(); ++row) {
    const double value = keys.groups.empty() ? keys.times[row] : keys.groups[row];
    Group& group = by_value[value];
    group.draw = key.at(std::bit_cast<std::uint64_t>(value)).bits;
    if (!keys.times.empty()) group.latest = std::max(group.latest, keys.times[row]);
    group.rows.push_back(static_cast<int>(row));
  }
  if (by_value.size() < 2)
    job.refuse(keys.groups.empty() ? "data.split_order" : "data.split_by",
               "has one value in every row, so nothing can be held out\nname another, or remove it");
  std::vector<Group> groups;
  groups.reserve(by_value.size());
  for (auto& entry : by_value) groups.push_back(std::move(entry.second));
  std::ranges::sort(groups, std::greater(),
                    [](const Group& group) { return std::pair(group.latest, group.draw); });

  // Each side gets at least one group. A group is held out if that comes closer to the fraction.
  const double wanted = job.data.val_fraction * static_cast<double>(keys.rows());
  Split split;
  const auto comes_closer = [&](const Group& group) {
    return static_cast<double>(2 * split.val.size() + group.rows.size()) <= 2 * wanted;
  };
  if (keys.times.empty()) {
    auto first = std::ranges::find_if(groups, comes_closer);
    if (first == groups.end())
      first = std::ranges::min_element(groups, {}, [](const Group& group) { return group.rows.size(); });
    std::iter_swap(groups.begin(), first);
  }
  for (const Group& group : groups) {
    const bool keeps_order = keys.times.empty() || split.train.empty();
    const bool leaves_some = &group != &groups.back() || !split.train.empty();
    const bool is_held_out = split.val.empty() || (comes_closer(group) && keeps_order && leaves_some);
    std::ranges::copy(group.rows, std::back_inserter(is_held_out ? split.val : split.train));
  }
  std::ranges::sort(split.train);
  std::ranges::sort(split.val);
  return split;
}

Split hold_out_last(const DataSettings& data, std::int64_t count) {
  const std::vector<int> rows = all_rows(count);
  const auto first = rows.end() - std::llround(static_cast<double>(count) * data.val_fraction);
  return {{rows.begin(), first}, {first, rows.end()}};
}

// Moving a copy would break up its group or the order in time, so the side that has fewer copies loses them.
// In a tie, they stay with the validation, which is the smaller side. Returns how many rows it has dropped.
std::int64_t drop_copies_across(Split& split, const std::vector<int>& firsts) {
  std::vector<int> surplus_in_training(firsts.size());
  for (const int row : split.train) ++surplus_in_training[firsts[row]];
  for (const int row : split.val) --surplus_in_training[firsts[row]];
  const auto is_for_training = [&](int row) { return surplus_in_training[firsts[row]] > 0; };
  return static_cast<std::int64_t>(std::erase_if(split.val, is_for_training) +
                                   std::erase_if(split.train, std::not_fn(is_for_training)));
}

Split hold_out(const DataJob& job, const RowsToSplit& rows, std::vector<std::string>& notes) {
  if (job.data.val_fraction == 0) return {all_rows(rows.count), {}};
  const RowHashes hashes = minds_copies(job) ? rows.hash() : RowHashes{};
  const std::vector<int> firsts = first_copies(rows.count, hashes.train);
  if (rows.keys.rows() == 0 && !rows.holds_out_last) return stratified_split(job.data, rows, firsts);
  Split split = rows.holds_out_last ? hold_out_last(job.data, rows.count) : split_by_keys(job, rows.keys);
  // Rows that may agree by chance are not copies, so none of them is dropped.
  if (hashes.may_agree_by_chance) return split;
  if (const std::int64_t dropped = drop_copies_across(split, firsts); dropped > 0)
    notes.push_back("left out " + counted(dropped, "sample") + " with a copy on the other side of the split");
  return split;
}

// Returns how many validation rows have a copy in the training set. Agreement by chance does not count, and
// shows in that the training rows agree with each other about as often.
std::int64_t count_copies(RowHashes hashes) {
  std::ranges::sort(hashes.train);
  const auto count_in_training = [&](std::uint64_t hash) {
    return std::ranges::upper_bound(hashes.train, hash) - std::ranges::lower_bound(hashes.train, hash);
  };
  const std::int64_t copies = std::ranges::count_if(hashes.val, count_in_training);
  if (!hashes.may_agree_by_chance) return copies;
  const std::int64_t repeated =
      std::ranges::count_if(hashes.train, [&](std::uint64_t hash) { return count_in_training(hash) > 1; });
  return copies * std::ssize(hashes.train) > 2 * repeated * std::ssize(hashes.val) ? copies : 0;
}

}  // namespace

bool minds_copies(const DataJob& job) {
  return job.rules() >= DataRules::version_3 &&
         (job.use == DataUse::train || job.use == DataUse::evaluate_held_out);
}

void check_overlap(const DataJob& job, std::int64_t copies, std::int64_t count, const char* noun,
                   std::vector<std::string>& notes) {
  constexpr double max_share = 0.05;
  if (copies == 0) return;
  const std::string overlap = fmt::format("{} of the validation set's {} {} a copy in the training set",
                                          copies, counted(count, noun), copies == 1 ? "has" : "have");
  if (static_cast<double>(copies) > max_share * static_cast<double>(count) && !job.data.allow_overlap &&
      !job.resumes())
    throw InputError(overlap +
                     ", which would flatter the scores\nremove the copies from one of the sets, or let "
                     "gputrain split the data; data.allow_overlap: true accepts them");
  notes.push_back(overlap);
}

void check_enough_to_train(const DataJob& job, std::int64_t count) {
  if (count == 0) job.refuse("data.val_fraction", "leaves no sample to train on\nlower it");
  if (count < job.batch_size && job.states("train.batch_size"))
    job.refuse("train.batch_size",
               fmt::format("is {}, but there are only {} training samples\nlower it to {} or less",
                           job.batch_size, count, count));
}

Split split_rows(const DataJob& job, const RowsToSplit& rows, Dataset& dataset) {
  const bool uses_all = job.use == DataUse::evaluate_all || job.use == DataUse::predict;
  Split split = rows.val_count ? Split{all_rows(rows.count), all_rows(*rows.val_count)}
                : uses_all     ? Split{{}, all_rows(rows.count)}
                               : hold_out(job, rows, dataset.notes);
  dataset.has_given_validation = rows.val_count.has_value();
  if (rows.is_val_the_training_set) {
    dataset.notes.emplace_back("the same data is both trained and validated on");
  } else if (rows.val_count && minds_copies(job)) {
    check_overlap(job, count_copies(rows.hash()), *rows.val_count, "sample", dataset.notes);
  }
  if (job.use != DataUse::train) split.train.clear();
  return split;
}

}  // namespace gputrain
