// Orders the selected GPUs as devices.order asks. A GPU's position becomes its rank.
#pragma once

#include <gputrain/devices.hpp>

#include "runtime/config/settings.hpp"

namespace gputrain {

void sort_into_rank_order(std::vector<Gpu>& gpus, DeviceSettings::Order order, const Inventory& inventory);

bool have_nvlink(const Inventory& inventory, const Gpu& a, const Gpu& b);

}  // namespace gputrain
