// The passes over an image data set before training: it is checked, measured and, if it fits, kept in memory.
#pragma once

#include "runtime/data/dataset.hpp"
#include "runtime/kinds/pictures/image_files.hpp"

namespace gputrain {

// `dataset` describes `files`, and has the storage `files`. This may change that storage. It measures the
// levels of deep images and the normalisation, unless those are given. An unreadable file is left out while
// data.skip_unreadable allows, and otherwise throws InputError.
void scan_images(const DataJob& job, std::vector<ImageFile>& files, Dataset& dataset);

// Says what is wrong if a trained model's rule does not suit the values of these pictures.
std::optional<std::string> check_levels(std::span<const ImageFile> files, const ImageRule& rule);

}  // namespace gputrain
