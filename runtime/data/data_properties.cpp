#include "runtime/data/data_properties.hpp"

#include <set>

namespace gputrain {
namespace {

// The labels appear only in messages, so they may be reworded.
const std::map<std::string, std::string> data_key_labels{
    {data_key::train_samples, "the number of training samples"},
    {data_key::val_samples, "the number of validation samples"},
    {data_key::input_shape, "the shape of an input"},
    {data_key::output_shape, "the shape of an output"},
    {data_key::train_inputs_checksum, "the checksum of the training inputs"},
    {data_key::train_targets_checksum, "the checksum of the training targets"},
    {data_key::val_inputs_checksum, "the checksum of the validation inputs"},
    {data_key::val_targets_checksum, "the checksum of the validation targets"},
    {data_key::image_list_checksum, "the checksum of the images' names and sizes"},
    {data_key::normalization_checksum, "the checksum of the normalisation"},
    {data_key::split_text_checksum, "the checksum of the text"},
    {data_key::split_rows_checksum, "the sum of all rows' checksums"},
};

// Every release has known these keys, so a checkpoint that lacks one was trained on another kind of data.
// Never add to this list: older checkpoints would refuse to resume.
const std::set<std::string> original_data_keys{
    data_key::train_samples,         data_key::val_samples,           data_key::input_shape,
    data_key::output_shape,          data_key::train_inputs_checksum, data_key::train_targets_checksum,
    data_key::val_inputs_checksum,   data_key::val_targets_checksum,  data_key::image_list_checksum,
    data_key::normalization_checksum};

}  // namespace

Properties with_labels(const Properties& properties) {
  Properties labelled;
  for (const auto& [key, value] : properties)
    labelled[data_key_labels.contains(key) ? data_key_labels.at(key) : key] = value;
  return labelled;
}

Properties of_validation(const Properties& properties) {
  return without(properties, {data_key::train_samples, data_key::train_inputs_checksum,
                              data_key::train_targets_checksum, data_key::image_list_checksum});
}

Properties comparable_with(Properties current, const Properties& stored) {
  std::erase_if(current, [&](const auto& property) {
    return !original_data_keys.contains(property.first) && !stored.contains(property.first);
  });
  return current;
}

}  // namespace gputrain
