// Checks and wraps the data that the host program (the one that links gputrain) supplies: whole arrays for
// `train`, or one batch at a time for a Rank. Invalid data throws InputError.
#pragma once

#include "runtime/kinds/arrays/array_dataset.hpp"

namespace gputrain {

// Checks that a tensor has a usable shape and is not null. `name` is the tensor's name in messages, such as
// "the inputs".
void check_sound(const Tensor& tensor, const std::string& name);
// Checks that a tensor has `rows` samples of the shape `sample`, ignoring a sample's axes of length 1.
void check_shape(const Tensor& tensor, const std::string& name, std::int64_t rows, const Shape& sample);
// Returns an Array that refers to a tensor in host memory, without copying it.
Array array_of(const Tensor& tensor, const std::string& name);

// Returns the arrays that were passed to `train`, without copying them.
SourceArrays read_host_arrays(const DataJob& job, const ArrayOptions& options);
// Copies tokens or their labels from the index `first` on, and checks that each is in the vocabulary.
void copy_tokens(const Array& from, std::int64_t first, const nn::DataLayout& layout,
                 const IgnoredTargets& ignored, std::span<int> to);

// Describes a Rank's data from the config alone. The result has no samples.
Dataset describe_host_batches(const DataJob& job, const ArrayOptions& options);

}  // namespace gputrain
