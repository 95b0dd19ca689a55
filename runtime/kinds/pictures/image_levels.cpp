#include "runtime/kinds/pictures/image_levels.hpp"

#include <algorithm>
#include <cmath>

namespace gputrain {

void DeepValues::add(std::span<const float> all, const Levels& of_type) {
  constexpr std::size_t values_per_image = 2048;
  std::vector<float> finite;
  // The lowest float is how maps mark a pixel that has no data.
  std::ranges::copy_if(all, std::back_inserter(finite), [](float value) { return std::abs(value) < 1e30F; });
  if (finite.empty()) return;
  const auto [lowest, highest] = std::ranges::minmax(finite);
  of_types_.white = std::max(of_types_.white, of_type.white);
  values_.insert(values_.end(), {lowest, highest});
  for (std::size_t i = 0; i < values_per_image; ++i)
    values_.push_back(finite[nn::RandomKey{}.at(i).below(static_cast<int>(finite.size()))]);
}

// Hot, saturated and no-data pixels must not squeeze all others into one level. The range therefore ends near
// the percentiles of the values that lie between the two extremes.
Levels DeepValues::used_range() const {
  const auto [lowest, highest] = std::ranges::minmax(values_);
  std::vector<float> inner;
  std::ranges::copy_if(values_, std::back_inserter(inner),
                       [low = lowest, high = highest](float value) { return value > low && value < high; });
  if (inner.size() < values_.size() / 10 + 1) return {lowest, highest};
  std::ranges::sort(inner);
  const float low = inner[inner.size() / 100];
  const float high = inner[inner.size() - 1 - inner.size() / 100];
  const float margin = 2 * (high - low);
  if (margin == 0) return {lowest, highest};
  return {std::max(lowest, low - margin), std::min(highest, high + margin)};
}

std::optional<Levels> DeepValues::choose_levels() const {
  if (values_.empty()) return std::nullopt;
  const Levels used = used_range();
  const bool fits_type = used.black >= of_types_.black && used.white <= of_types_.white;
  const bool fills_type = used.white - used.black >= (of_types_.white - of_types_.black) / 4;
  return (fits_type && fills_type) || used.white == used.black ? std::nullopt : std::optional(used);
}

bool DeepValues::are_lost_with(const std::optional<Levels>& levels) const {
  if (values_.empty()) return false;
  const Levels range = levels.value_or(of_types_);
  const Levels used = used_range();
  const auto clipped = std::ranges::count_if(values_, [&](float value) {
    return value >= used.black && value <= used.white && (value < range.black || value > range.white);
  });
  const bool turn_black = used.white - range.black < (range.white - range.black) / 64;
  return clipped > std::ssize(values_) / 4 || (!levels && turn_black);
}

}  // namespace gputrain
