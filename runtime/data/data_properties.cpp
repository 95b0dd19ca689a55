#include "runtime/data/data_properties.hpp"

#include <set>

namespace gputrain {
namespace {

// Every release has known these keys, so a checkpoint that lacks one was trained on another kind of data.
// Never add to this list: older checkpoints would refuse to resume.
const std::set<std::string> original_data_keys{
    data_key::train_samples,         data_key::val_samples,           data_key::input_shape,
    data_key::output_shape,          data_key::train_inputs_checksum, data_key::train_targets_checksum,
    data_key::val_inputs_checksum,   data_key::val_targets_checksum,  data_key::image_list_checksum,
    data_key::normalization_checksum};

}  // namespace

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
