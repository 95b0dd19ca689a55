#include "runtime/data/split.hpp"

#include <bit>

namespace gputrain {

Split split_by_keys(const Settings& settings, const SplitKeys& keys) {
  if (settings.data.val_fraction == 0) return {all_rows(static_cast<std::int64_t>(keys.rows())), {}};
  struct Group {
    double latest = -HUGE_VAL;
    std::uint64_t draw = 0;
    std::vector<int> rows;
  };
  const nn::RandomKey key = nn::random_key(settings.data.split_seed, nn::RandomUse::split);
  std::map<double, Group> by_value;
  for (std::size_t row = 0; row < keys.rows(); ++row) {
    const double value = keys.groups.empty() ? keys.times[row] : keys.groups[row];
    Group& group = by_value[value];
    group.draw = key.at(std::bit_cast<std::uint64_t>(value)).bits;
    if (!keys.times.empty()) group.latest = std::max(group.latest, keys.times[row]);
    group.rows.push_back(static_cast<int>(row));
  }
  if (by_value.size() < 2)
    settings.refuse(keys.groups.empty() ? "data.split_order" : "data.split_by",
                    "has one value in every row, so nothing can be held out\nname another, or remove it");
  std::vector<Group> groups;
  groups.reserve(by_value.size());
  for (auto& entry : by_value) groups.push_back(std::move(entry.second));
  std::ranges::sort(groups, std::greater(),
                    [](const Group& group) { return std::pair(group.latest, group.draw); });

  // Each side gets at least one group. A group is held out if that comes closer to the fraction.
  const double wanted = settings.data.val_fraction * static_cast<double>(keys.rows());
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

}  // namespace gputrain
