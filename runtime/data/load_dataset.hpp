// The entry point of this folder: loads data of any kind, and gives access to its samples.
#pragma once

#include "runtime/data/kind.hpp"

namespace gputrain {

// Has the kind load the data, and settles its normalisation and class weights. Throws InputError.
Dataset load_dataset(const DataJob& job);

// Returns a reader for the samples of a loaded data set. `data` and `memory` must outlive the reader.
std::unique_ptr<SampleSource> open_samples(const DataDescription& data, const SharedMemory& memory);

// These find the inputs and the named outputs of new data among those of the starting weights.
IndexMap match_inputs(const DataSchema& stored, const DataDescription& now);
IndexMap match_names(const std::vector<std::string>& stored, const std::vector<std::string>& now);

}  // namespace gputrain
