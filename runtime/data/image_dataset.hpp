// Loads data sets of JPEG and PNG files. A sample has the same pixels whether its file is decoded once and
// cached, or decoded at every use.
#pragma once

#include <memory>

#include "runtime/data/sample_source.hpp"

namespace gputrain {

// `trained_encoding` is the encoding that the starting weights were trained with, or an empty one.
RawDataset load_images(const Settings& settings, const Encoding& trained_encoding, DataUse use);

// Returns a reader for a data set whose storage is `image_files` or `decoded_images`.
std::unique_ptr<SampleSource> open_images(const DataDescription& data, const SharedMemory& memory);

}  // namespace gputrain
