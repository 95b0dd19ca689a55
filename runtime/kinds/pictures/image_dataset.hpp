// Loads data sets of image files. A sample has the same pixels whether its file is decoded once and
// cached, or decoded at every use.
#pragma once

#include "runtime/data/dataset.hpp"

namespace gputrain {

Dataset load_images(const DataJob& job);

}  // namespace gputrain
