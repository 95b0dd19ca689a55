// Loads data sets of image files. A sample has the same pixels whether its file is decoded once and
// cached, or decoded at every use.
#pragma once

#include "runtime/kinds/pictures/file_list.hpp"

namespace gputrain {

Dataset load_images(const DataJob& job);

// These two list the pictures whose targets come from a manifest or from a folder of masks. They throw
// InputError for a file that is missing or repeated. The first also describes targets that are not masks.
SplitImages read_manifests(const DataJob& job, Dataset& dataset);
SplitImages pair_with_masks(const DataJob& job, Dataset& dataset);

// Lists the pictures that pair_with_masks would take, whether or not they have masks.
std::vector<ImageFile> pictures_for_masks(const PictureOptions& options);

}  // namespace gputrain
