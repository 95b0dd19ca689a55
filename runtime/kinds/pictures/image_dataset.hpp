// Loads data sets of image files. A sample has the same pixels whether its file is decoded once and
// cached, or decoded at every use.
#pragma once

#include "runtime/kinds/pictures/file_list.hpp"

namespace gputrain {

Dataset load_images(const DataJob& job);

// These three list and split the pictures whose targets come from a manifest, from folders of classes or from
// a folder of masks. They throw InputError for an unusable folder, and for a file that is missing or
// repeated. The first also describes targets that are not masks.
SplitImages read_manifests(const DataJob& job, Dataset& dataset);
SplitImages split_classes(const DataJob& job, Dataset& dataset);
SplitImages pair_with_masks(const DataJob& job, Dataset& dataset);

// Lists the files in the class folders of `folder`, without opening them.
std::vector<ImageFile> files_in_classes(const fs::path& folder, const DataSchema& schema);
// Lists the pictures that pair_with_masks would take, whether or not they have masks.
std::vector<ImageFile> pictures_for_masks(const PictureOptions& options);

enum class SplitKind { train, val, test, none };

// Recognises names such as "training", "seg_train", "val2017" and "Test Set".
SplitKind split_kind_of(const fs::path& folder);

// Checks and measures the pictures before training, and keeps them in memory if they fit.
// `dataset` describes `files`, and has the storage `files`. This may change that storage. It measures the
// levels of deep images and the normalisation, unless those are given. An unreadable file is left out while
// data.skip_unreadable allows, and otherwise throws InputError.
void scan_images(const DataJob& job, std::vector<ImageFile>& files, Dataset& dataset);

// Says what is wrong if a trained model's rule does not suit the values of these pictures.
std::optional<std::string> check_levels(std::span<const ImageFile> files, const ImageRule& rule);

}  // namespace gputrain
