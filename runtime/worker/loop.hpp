// The training loop, the same on every rank and every kind of device.
#pragma once

#include <functional>

#include "nn/step/trainer.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/launch/messages.hpp"
#include "runtime/worker/device.hpp"

namespace gputrain {

struct Replica {
  const Job& job;
  const Settings& settings;
  const Group& group;
  Device& device;
  nn::Trainer& trainer;
  std::function<void(const Report&)> report;
};

// Trains, validates, and on rank 0 reports and saves.
Outcome run_training(const Replica& replica);

}  // namespace gputrain
