// The readers of the config's larger sections.
#pragma once

#include "runtime/config/settings_types.hpp"
#include "runtime/config/value.hpp"

namespace gputrain {

DeviceSettings read_devices(const Value& section);
ModelSettings read_model(const Value& section);
DataSettings read_data(const Value& section);

// The pools of $XDG_CONFIG_HOME/gputrain/pools.yaml, if there is such a file.
Pools read_user_pools();

}  // namespace gputrain
