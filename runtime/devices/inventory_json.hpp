// Converts inventories to and from the JSON that gputrain-probe and `gputrain devices --json` print.
#pragma once

#include <gputrain/devices.hpp>

#include "runtime/base/json.hpp"

namespace gputrain {

GPUTRAIN_JSON_FIELDS(Claimant, pid, user, is_waiting)
GPUTRAIN_JSON_FIELDS(PcieLink, generation, width)
GPUTRAIN_JSON_FIELDS(GpuProcess, pid, name, memory_mib, graphics)
void to_json(Json& json, const Gpu& gpu);
void from_json(const Json& json, Gpu& gpu);

Json inventory_to_json(const Inventory& inventory);
// Throws an InputError that names the bad field. The caller adds the file's name.
Inventory inventory_from_json(const Json& json);

}  // namespace gputrain
