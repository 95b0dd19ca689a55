// Names the properties that identify a data set: counts, shapes and checksums. A checkpoint stores them, and
// a run resumes only on data that has the same values.
#pragma once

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

// Returns those by which `eval` knows a run's validation set. The list of pictures is not among them:
// files.txt identifies each picture, and a run may outlive the repair of one.
Properties of_validation(const Properties& properties);

// Returns `current` without the properties that were introduced after the checkpoint was written, so that the
// result can be compared with `stored`, the checkpoint's properties.
Properties comparable_with(Properties current, const Properties& stored);

}  // namespace gputrain
