// A model's weights in PyTorch's names and layouts, with what is needed to use them again.
#pragma once

#include <span>

#include "nn/model/parameters.hpp"
#include "runtime/data/dataset.hpp"
#include "runtime/formats/safetensors.hpp"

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

// Both throw RunError.
[[noreturn]] void fail_as_not_finite(const char* what, std::int64_t step);
void check_finite(const std::vector<float>& weights, std::int64_t step);

// Empty unless gputrain wrote the file.
std::optional<Scaling> stored_scaling(const TensorFile& file);

// Also for a ResNet of torchvision or timm, which states none.
std::optional<Scaling> scaling_of(const TensorFile& file, const Settings& settings);

// A file that gputrain wrote, with all that it says of itself.
struct StoredModel {
  fs::path file;
  TensorFile tensors;
  std::string yaml, loss;
  nn::Shape input, output;
  Scaling scaling;
};

// Both throw InputError.
StoredModel describe_model(const fs::path& file, TensorFile tensors);
inline StoredModel read_model_file(const fs::path& file) {
  return describe_model(file, read_safetensors(file));
}

// Each part as JSON.
std::map<std::string, std::string> encoding_as_metadata(const Encoding& encoding);

struct StartingWeights {
  std::vector<float> flat;
  std::optional<std::string> note;
};

// As matching_weights, but a last layer with another number of outputs starts afresh.
StartingWeights starting_weights(TensorFile file, const nn::Parameters& parameters, const Settings& settings);

// As a flat buffer. Throws InputError that lists the tensors that do not fit.
std::vector<float> matching_weights(const TensorFile& file, const nn::Parameters& parameters,
                                    const Settings& settings);

}  // namespace gputrain
