// Writes rank 0's weights and checkpoints.
#pragma once

#include <future>

#include "runtime/run/checkpoint.hpp"
#include "runtime/worker/replica.hpp"
#include "runtime/worker/spilled_values.hpp"

namespace gputrain {

// Each save copies the values to host memory, and writes them on another thread while training goes on. If
// that write fails, a later call throws its error. At most four copies of a parameter exist at once: the best
// weights, the current weights and two moments. A moving average adds a fifth. If the host has too little
// memory for those, a save *streams* instead: it writes each block as it reads it, and training waits.
class Saver {
 public:
  // Resets the folder's best weights to those of `start`, since an earlier attempt may have got further. The
  // trainer must get its weights only afterwards.
  Saver(const Replica& replica, const Checkpoint& start);

  // These take a view of the whole trainer, and must be called between steps.
  void save_best(const nn::Snapshot& view);
  void save_final(const nn::Snapshot& view);
  void save_checkpoint(nn::Snapshot view, const TrainerState& trainer_state);

  const nn::ValueSource& best_weights() const { return best_weights_; }

  void rethrow_failed_write();
  // Waits for all writes.
  void finish();

 private:
  nn::ValueSource current_weights(const nn::Snapshot& view);
  // Returns the source itself if saves stream, and otherwise a copy of those parameters.
  nn::ValueSource keep(const nn::ValueSource& source, const nn::Parameters& parameters) const;
  void start(std::future<void>& writing, std::function<void()> write);
  void write_weights(const char* name, const nn::ValueSource& weights, std::int64_t step);
  void write_best(const nn::ValueSource& weights, std::int64_t step);

  const Replica& replica_;
  bool streams_;
  std::optional<SpilledValues> frozen_;  // The trainer's copies of frozen weights, if saves stream.
  SavedModel model_;
  nn::ValueSource best_weights_, copied_weights_;
  std::optional<std::int64_t> copied_step_;  // The step at which copied_weights_ were taken.
  std::future<void> writing_weights_, writing_checkpoint_;
};

}  // namespace gputrain
