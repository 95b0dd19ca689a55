// Decides how the pictures of a data set become samples: their resizing, and the range of their values.
#pragma once

#include <vector>

#include "runtime/formats/image.hpp"
#include "runtime/kinds/pictures/image_files.hpp"

namespace gputrain {

// In a new run, the shapes of `files` may overrule a crop that the config does not ask for.
// Throws InputError.
ImageRule choose_image_rule(const DataJob& job, std::span<const ImageFile> files, Dataset& dataset);

// Chooses how pictures of more than 8 bits are reduced to 8, from a sample of their values.
class DeepValues {
 public:
  // Takes the extremes of one picture's values, and some of the others.
  void add(std::span<const float> all, const Levels& of_type);

  // Returns the levels to stretch over. It returns nothing if the values use so much of their type's range
  // that it can stay.
  std::optional<Levels> choose_levels() const;
  // Returns whether much of the pictures would be lost with these levels, or with those of their type if
  // there are none.
  bool are_lost_with(const std::optional<Levels>& levels) const;

 private:
  Levels used_range() const;

  std::vector<float> values_;
  Levels of_types_{0, 0};
};

}  // namespace gputrain
