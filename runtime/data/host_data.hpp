// Data that the host program brings: whole arrays for `train`, or a batch at a time for a Rank.
#pragma once

#include "runtime/data/array_pair.hpp"
#include "runtime/data/dataset_types.hpp"

namespace gputrain {

// All throw InputError. `name` is such as "the inputs".
void check_sound(const Tensor& tensor, const std::string& name);
// Axes of length 1 within a sample are passed over.
void check_shape(const Tensor& tensor, const std::string& name, std::int64_t rows, const Shape& sample);
// Of host memory, which it does not copy.
Array array_of(const Tensor& tensor, const std::string& name);

Sources read_host_arrays(const Settings& settings);
// From the config alone.
RawDataset describe_host_batches(const Settings& settings);

Shape sides_of(const nn::Shape& sample);
nn::Shape sample_with(const Shape& sides);

}  // namespace gputrain
