// Matches the tensors of a file, which PyTorch or gputrain may have written, with a model's parameters.
#pragma once

#include "runtime/run/weights_file.hpp"

namespace gputrain {

// Returns a source that reads each parameter from the tensor of that name, with `prefix` before it. The
// caller must have checked that the tensor exists and has the parameter's shape.
nn::ValueSource values_in(const TensorFile& file, const std::string& prefix = "");

// Checks only names and shapes, so that nothing is allocated for a model that a damaged config makes huge.
// Throws an InputError that lists the tensors that do not fit.
void check_shapes_match(TensorFile file, const nn::Parameters& parameters, const Settings& settings);

// Checks that the file has exactly the model's tensors and that all are finite, and returns them. Throws an
// InputError that lists those that do not fit.
nn::ValueSource matching_weights(TensorFile file, const nn::Parameters& parameters, const Settings& settings);

BatchCounts batch_counts_in(const TensorFile& file, std::int64_t step);

// Returns a checksum of these parameters' values, with which ranks can compare them.
std::string weights_fingerprint(const nn::Parameters& parameters, const nn::ValueSource& weights);

}  // namespace gputrain
