// The readers of the config's larger sections.
#pragma once

#include "runtime/config/settings.hpp"
#include "runtime/config/value.hpp"

namespace gputrain {

DeviceSettings read_devices(const Value& section);
ModelSettings read_model(const Value& section);
DataSettings read_data(const Value& section);

// The pools of $XDG_CONFIG_HOME/gputrain/pools.yaml, if there is such a file.
Pools read_user_pools();

// For keys that another choice, such as `format` or `name`, has made meaningless.
void refuse_keys(const Value& section, const Keys& keys, const std::string& because);

}  // namespace gputrain
