// Decides how the pictures of a data set are resized.
#pragma once

#include "runtime/kinds/pictures/image_files.hpp"

namespace gputrain {

// In a new run, the shapes of `files` may overrule a crop that the config does not ask for.
// Throws InputError.
ImageRule choose_image_rule(const DataJob& job, std::span<const ImageFile> files, Dataset& dataset);

}  // namespace gputrain
