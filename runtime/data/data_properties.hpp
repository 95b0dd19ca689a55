// Names the properties that identify a data set: counts, shapes and checksums. A checkpoint stores them, and
// a run resumes only on data that has the same values.
#pragma once

#include <set>

#include "runtime/base/properties.hpp"

namespace gputrain {

// These strings are part of checkpoint format 1 and must never change. Messages show them as they are.
namespace data_key {
constexpr const char* train_samples = "the number of training samples";
constexpr const char* val_samples = "the number of validation samples";
constexpr const char* input_shape = "the shape of an input";
constexpr const char* output_shape = "the shape of an output";
constexpr const char* train_inputs_checksum = "the checksum of the training inputs";
constexpr const char* train_targets_checksum = "the checksum of the training targets";
constexpr const char* val_inputs_checksum = "the checksum of the validation inputs";
constexpr const char* val_targets_checksum = "the checksum of the validation targets";
constexpr const char* image_list_checksum = "the checksum of the images' names and sizes";
constexpr const char* normalization_checksum = "the checksum of the normalisation";
constexpr const char* split_text_checksum = "the checksum of the text that is split";
constexpr const char* split_rows_checksum = "the sum of the checksums of the rows that are split";
}  // namespace data_key

// Returns the properties by which `eval` knows a run's validation set. The list of pictures is not among
// them: files.txt identifies each picture, and a run may outlive the repair of one.
inline Properties of_validation(const Properties& properties) {
  return without(properties, {data_key::train_samples, data_key::train_inputs_checksum,
                              data_key::train_targets_checksum, data_key::image_list_checksum});
}

// Returns `current` without the properties that were introduced after the checkpoint was written, so that the
// result can be compared with `stored`, the checkpoint's properties.
inline Properties comparable_with(Properties current, const Properties& stored) {
  // Every release has known these keys, so a checkpoint that lacks one was trained on another kind of data.
  // Never add to this list: older checkpoints would refuse to resume.
  static const std::set<std::string> original_keys{
      data_key::train_samples,         data_key::val_samples,           data_key::input_shape,
      data_key::output_shape,          data_key::train_inputs_checksum, data_key::train_targets_checksum,
      data_key::val_inputs_checksum,   data_key::val_targets_checksum,  data_key::image_list_checksum,
      data_key::normalization_checksum};
  std::erase_if(current, [&](const auto& property) {
    return !original_keys.contains(property.first) && !stored.contains(property.first);
  });
  return current;
}

}  // namespace gputrain
