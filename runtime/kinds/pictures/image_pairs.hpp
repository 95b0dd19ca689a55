// Lists pictures whose targets come from a manifest or from a folder of masks. Files that are missing or
// repeated throw InputError.
#pragma once

#include "runtime/data/dataset.hpp"
#include "runtime/kinds/pictures/file_list.hpp"

namespace gputrain {

// Unless the targets are masks, this also describes them in `raw`.
SplitImages read_manifests(const DataJob& job, Dataset& dataset);

SplitImages pair_with_masks(const DataJob& job, Dataset& dataset);

// Lists the pictures that pair_with_masks would take, whether or not they have masks.
std::vector<ImageFile> pictures_for_masks(const PictureOptions& options);

}  // namespace gputrain
