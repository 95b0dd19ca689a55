// The keys of `format: images`, and what a model remembers of its pictures.
#pragma once

#include "runtime/formats/image.hpp"
#include "runtime/kinds/tables/options.hpp"

namespace gputrain {

struct PictureOptions {
  fs::path path;
  std::optional<fs::path> masks;
  std::optional<TableOptions> manifest;
  ImageRule rule;
  PixelAugmentation pixel_augment;
  bool resized_crop = false;
};

// Returns nothing if the model learned from another kind.
inline std::optional<ImageRule> image_rule_of(const DataSchema& schema) {
  return optional_at<ImageRule>(schema.state, "resize");
}

inline bool has_masks(const DataSchema& schema) { return schema.state.contains("masks"); }
// Returns whether the masks have only 0 and 255, of which the second is class 1.
inline bool white_is_one(const DataSchema& schema) { return schema.state.at("masks").at("white_is_one"); }

inline bool crops_at_random(const DataDescription& data) {
  return data.reader_state.value("resized_crop", false);
}

}  // namespace gputrain
