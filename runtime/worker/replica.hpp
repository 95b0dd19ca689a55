// A worker's parts, and the operations that all replicas of a run carry out together.
#pragma once

#include <functional>

#include "nn/step/trainer.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/comm/messages.hpp"
#include "runtime/run/checkpoint.hpp"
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

// Restores `start` and trains until the run ends or is stopped. Rank 0 also reports progress and saves.
WorkerResult run_training(const Replica& replica, const Checkpoint& start);

struct RanksDisagree : TransientError {
  using TransientError::TransientError;
  std::vector<int> outvoted;  // It is empty if no majority agrees.
};

// All ranks must call this between the same steps. Rank 0 throws RanksDisagree unless they have the same
// weights, and with `with_optimizer` the same state of the optimizer too, as far as they all hold it. Returns
// the checksum of the weights, or "" for a single rank.
std::string check_ranks_agree(const Replica& replica, bool with_optimizer);

// All ranks call this between steps. On rank 0 it calls `read` with a view of the whole trainer, which only
// that thread may use. The other ranks send what rank 0 asks for until `read` returns.
void read_from_all_ranks(const Replica& replica, const std::function<void(const nn::Snapshot&)>& read);

}  // namespace gputrain
