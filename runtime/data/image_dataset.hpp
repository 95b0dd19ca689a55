// Loads data sets of image files. A sample has the same pixels whether its file is decoded once and
// cached, or decoded at every use.
#pragma once

#include "runtime/data/dataset_types.hpp"

namespace gputrain {

RawDataset load_images(const Settings& settings, const DataRequest& request);

}  // namespace gputrain
