// Decides how the pictures of a data set are resized.
#pragma once

#include "runtime/data/image_files.hpp"

namespace gputrain {

// In a new run, the shapes of `files` may overrule a crop that the config does not ask for.
// Throws InputError.
ImageRule choose_image_rule(const Settings& settings, const DataRequest& request,
                            std::span<const ImageFile> files);

}  // namespace gputrain
