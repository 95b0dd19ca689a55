// What the training loop and the saver share of a worker.
#pragma once

#include <functional>

#include "nn/step/trainer.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/comm/messages.hpp"
#include "runtime/worker/device.hpp"
#include "runtime/worker/samples.hpp"

namespace gputrain {

// The parts of a worker that its job uses.
struct Replica {
  const WorkerJob& job;
  const Settings& settings;
  const Group& group;
  Device& device;
  nn::Trainer& trainer;
  Samples& samples;
  WorkerStatus& status;
  std::function<void(const WorkerMessage&)> send;  // Sends a message to the launcher.

  // Calls LoadFailures::settle, and has rank 0 send its notes.
  std::optional<std::string> settle_failures(std::int64_t step) const {
    return samples.failures().settle(step, group, [this](const std::string& note) {
      if (group.rank() == 0) send(Note{note});
    });
  }
};

}  // namespace gputrain
