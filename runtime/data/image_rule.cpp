#include "runtime/data/image_rule.hpp"

#include <algorithm>

#include "runtime/data/image_source.hpp"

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

ImageRule choose_image_rule(const Settings& settings, const DataRequest& request,
                            std::span<const ImageFile> files) {
  const std::optional<ImageRule> trained = request.trained_encoding().image;
  ImageRule rule =
      request.use == DataUse::train ? settings.data.image : trained.value_or(settings.data.image);
  if (trained) rule.levels = trained->levels;
  const bool has_masks = !files.empty() && !files.front().mask.path.empty();
  const bool states_mode = settings.states("data.crop_mode") && !rule.squashes;
  const bool states_fraction = settings.states("data.crop_fraction");
  if (has_masks && request.starts_a_run() && (states_mode || (states_fraction && rule.crop_fraction < 1)))
    settings.refuse(states_mode ? "data.crop_mode" : "data.crop_fraction",
                    "would crop the pictures, and a model that learns masks sees all of each\nremove it");
  const bool is_open = request.starts_a_run() && !rule.squashes && !states_mode && !states_fraction &&
                       !settings.states("data.crop_offset");
  if (has_masks || (is_open && typical_visible_part(rule, files) < 1.0 / 3)) {
    rule.crop_fraction = 1;
    rule.squashes = true;
  }
  return rule;
}

}  // namespace gputrain
