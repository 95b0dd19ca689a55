// Makes a data set of the arrays that a reader has returned, whatever their format.
#pragma once

#include <memory>

#include "runtime/data/sample_source.hpp"
#include "runtime/kinds/arrays/array_pair.hpp"

namespace gputrain {

Dataset load_arrays(const DataJob& job, SourceArrays sources);

// Returns a reader for a data set whose storage is `files`.
std::unique_ptr<SampleSource> open_array_files(const DataDescription& data, const SharedMemory& memory);

}  // namespace gputrain
