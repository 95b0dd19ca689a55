// Declares the readers of the config's larger sections, each of which has its own source file. They throw
// InputError.
#pragma once

#include "runtime/config/settings_types.hpp"
#include "runtime/plugins/plugins.hpp"
#include "runtime/yaml/value.hpp"

namespace gputrain {

DeviceSettings read_devices(const Value& section);
ModelSettings read_model(const Value& section, const Plugins& plugins, bool is_causal_on_tokens);
void read_loss(const Value& section, const DataSettings& data, const Plugins& plugins, TrainSettings& train);
// `model` has the sizes of a built-in language model.
DataSettings read_data(const Value& section, const std::optional<nn::TokenLimits>& model);

// Returns the keys of every format.
Keys all_data_keys();

// Reads $XDG_CONFIG_HOME/gputrain/pools.yaml. Returns no pools if the file does not exist.
Pools read_user_pools();

}  // namespace gputrain
