// Writes rank 0's weights and checkpoints while training goes on.
#pragma once

#include <future>

#include "runtime/run/checkpoint.hpp"
#include "runtime/worker/replica.hpp"

namespace gputrain {

// The other ranks call this while rank 0 saves a checkpoint. With a sharded optimizer, it sends their
// moments.
void send_shards(const Replica& replica);

// Each save copies the values to host memory, and writes them on another thread. If that write fails, a later
// call throws its error. At most four copies of a parameter exist at once: the best weights, the current
// weights and two moments. A moving average adds a fifth.
class Saver {
 public:
  // Resets the folder's best weights to those of `start`, since an earlier attempt may have got further.
  Saver(const Replica& replica, const Checkpoint& start);

  // These save the trainer's current state, and must be called between steps.
  void save_best(std::int64_t step);
  void save_final(std::int64_t step);
  void save_checkpoint(const TrainerState& trainer_state);

  const nn::HostValues& best_weights() const { return best_weights_; }

  void rethrow_failed_write();
  // Waits for all writes.
  void finish();

 private:
  const nn::HostValues& current_weights(std::int64_t step);
  void write_weights(const char* name, const nn::HostValues& weights, std::int64_t step);

  const Replica& replica_;
  SavedModel model_;
  nn::HostValues best_weights_, copied_weights_;
  std::optional<std::int64_t> copied_step_;  // The step at which copied_weights_ were taken.
  std::future<void> writing_weights_, writing_checkpoint_;
};

}  // namespace gputrain
