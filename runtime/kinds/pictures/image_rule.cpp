#include "runtime/kinds/pictures/image_rule.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/kinds/pictures/image_source.hpp"

namespace gputrain {
namespace {

// Returns the median part of a picture that the rule keeps, from a few pictures that are spread over the set.
double typical_visible_part(const ImageRule& rule, std::span<const ImageFile> files) {
  const std::size_t count = std::min<std::size_t>(files.size(), 15);
  std::vector<double> parts;
  for (std::size_t i = 0; i < count; ++i) {
    try {
      const Image image = read_image(files[i * files.size() / count].path, {.min_side = 32});
      const double stretch = 1.0 * image.width * rule.size.h / image.height / rule.size.w;
      parts.push_back(rule.crop_fraction * rule.crop_fraction * std::min(stretch, 1 / stretch));
    } catch (const InputError&) {
      // The file is reported or skipped when it is read as a sample.
    }
  }
  std::ranges::sort(parts);
  return parts.empty() ? 1 : parts[parts.size() / 2];
}

}  // namespace

ImageRule choose_image_rule(const DataJob& job, std::span<const ImageFile> files, Dataset& dataset) {
  const std::optional<ImageRule> trained = image_rule_of(job.trained_schema());
  if (job.use == DataUse::predict && !trained) {
    // A model that learned from arrays gets pictures that just cover its input.
    const nn::DataLayout& layout = job.trained_with.value().layout;
    return {
        .size = {layout.input.h, layout.input.w}, .crop_fraction = 1, .squashes = layout.output.is_spatial()};
  }
  const ImageRule& stated = job.options<PictureOptions>().rule;
  ImageRule rule = job.use == DataUse::train ? stated : trained.value_or(stated);
  if (trained) rule.levels = trained->levels;
  const bool states_mode = job.states("data.crop_mode") && !rule.squashes;
  const bool states_fraction = job.states("data.crop_fraction");
  if (dataset.has_masks && job.starts_a_run() && (states_mode || (states_fraction && rule.crop_fraction < 1)))
    job.refuse(states_mode ? "data.crop_mode" : "data.crop_fraction",
               "would crop the pictures, and a model that learns masks sees all of each\nremove it");
  const bool is_open = job.starts_a_run() && !rule.squashes && !states_mode && !states_fraction &&
                       !job.states("data.crop_offset");
  if (dataset.has_masks || (is_open && typical_visible_part(rule, files) < 1.0 / 3)) {
    rule.crop_fraction = 1;
    rule.squashes = true;
    if (!stated.squashes)
      dataset.description.fitted_keys = {{"data.crop_mode", "squash"}, {"data.crop_fraction", "1"}};
    if (!dataset.has_masks)
      dataset.notes.emplace_back(
          "the pictures are squashed whole, since a centre crop would hide most of each");
  }
  return rule;
}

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
