// The training loop, which is the same on every rank and every kind of device.
#pragma once

#include "runtime/run/checkpoint.hpp"
#include "runtime/worker/replica.hpp"

namespace gputrain {

// Restores `start` and trains until the run ends or is stopped. Rank 0 also reports progress and saves.
WorkerResult run_training(const Replica& replica, const Checkpoint& start);

}  // namespace gputrain
