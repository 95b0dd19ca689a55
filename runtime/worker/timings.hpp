// What a worker measures for `gputrain bench` and for `shares: auto`.
#pragma once

#include "nn/step/trainer.hpp"
#include "runtime/worker/device.hpp"

namespace gputrain {

// Of a replica that has no peers.
Outcome time_step(nn::Trainer& trainer);

// Products, memory, transfers from the host, and all-reduce. Every rank calls it together.
Outcome time_hardware(const Job& job, Device& device);

}  // namespace gputrain
