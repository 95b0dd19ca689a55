// Which of the chosen GPUs is which rank.
#pragma once

#include <gputrain/devices.hpp>

#include "runtime/config/settings.hpp"

namespace gputrain {

void put_in_rank_order(std::vector<Gpu>& gpus, DeviceSettings::Order order, const Inventory& inventory);

bool have_nvlink(const Inventory& inventory, const Gpu& a, const Gpu& b);

}  // namespace gputrain
