// A model's weights in PyTorch's names and layouts, with what is needed to use them again.
#pragma once

#include <span>

#include "nn/model/parameters.hpp"
#include "runtime/data/dataset.hpp"
#include "runtime/train/safetensors.hpp"

namespace gputrain {

struct SavedModel {
  const nn::Parameters& parameters;
  const Settings& settings;
  const DataDescription& data;
};

// Each tensor's name gets `prefix`. In a file, names with a slash are those of a checkpoint's other parts.
void add_tensors(TensorFile& file, const std::string& prefix, const nn::Parameters& parameters,
                 std::span<const float> flat);

TensorFile weights_file(const SavedModel& model, std::span<const float> flat, std::int64_t step);

// Empty unless gputrain wrote the file.
std::optional<Scaling> stored_scaling(const TensorFile& file);

// As a flat buffer. Throws InputError that lists the tensors that do not fit.
std::vector<float> matching_weights(const TensorFile& file, const nn::Parameters& parameters,
                                    const Settings& settings);

}  // namespace gputrain
