// The training loop, the same on every rank and every kind of device.
#pragma once

#include <functional>

#include "nn/step/trainer.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/comm/messages.hpp"
#include "runtime/run/checkpoint.hpp"
#include "runtime/worker/device.hpp"
#include "runtime/worker/samples.hpp"

namespace gputrain {

struct Replica {
  const Job& job;
  const Settings& settings;
  const Group& group;
  Device& device;
  nn::Trainer& trainer;
  const Samples& samples;
  WorkerStatus& status;
  std::function<void(const Report&)> report;
};

// Trains on from `start`, to which it sets the trainer. Rank 0 also reports and saves.
Outcome run_training(const Replica& replica, Checkpoint start);

}  // namespace gputrain
