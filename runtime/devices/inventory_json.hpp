// Inventories as JSON.
#pragma once

#include <gputrain/devices.hpp>

#include "runtime/base/json.hpp"

namespace gputrain {

Json inventory_to_json(const Inventory& inventory);
// Throws InputError, without the file's name.
Inventory inventory_from_json(const Json& json);

}  // namespace gputrain
