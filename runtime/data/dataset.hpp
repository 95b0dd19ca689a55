// The entry point of this folder: loads the data that a config names, whatever its format, and gives access
// to its samples.
#pragma once

#include <memory>
#include <optional>

#include "runtime/data/dataset_types.hpp"
#include "runtime/data/sample_source.hpp"

namespace gputrain {

// Reads, checks and splits the data, and puts its samples or a Catalog of them in shared memory.
// Throws InputError.
Dataset load_dataset(const Settings& settings, const DataRequest& request = {});

// Returns a reader for the samples of a loaded data set. `data` and `memory` must outlive the reader.
std::unique_ptr<SampleSource> open_samples(const DataDescription& data, const SharedMemory& memory);

}  // namespace gputrain
