// Loads the data sets that are arrays: IDX, .npy, CIFAR, CSV tables, host arrays and synthetic data.
#pragma once

#include <memory>

#include "runtime/data/sample_source.hpp"

namespace gputrain {

RawDataset load_arrays(const Settings& settings, const DataRequest& request);

// Returns a reader for a data set whose storage is `array_files`.
std::unique_ptr<SampleSource> open_array_files(const DataDescription& data, const SharedMemory& memory);

}  // namespace gputrain
