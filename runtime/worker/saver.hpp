// Writes rank 0's weights and checkpoints while training goes on.
#pragma once

#include <future>

#include "runtime/worker/loop.hpp"

namespace gputrain {

// A write that failed throws from a later call.
class Saver {
 public:
  // Makes the folder's best weights those of `start`, since an earlier attempt may have got further.
  Saver(const Replica& replica, const TrainerState& start, std::vector<float> best_weights);

  // All take the trainer as it is, between steps.
  void save_best(std::int64_t step);
  void save_final(std::int64_t step);
  void save_checkpoint(const TrainerState& trainer_state);

  const std::vector<float>& best_weights() const { return best_weights_; }

  void check();
  void finish();

 private:
  void write_weights(const char* name, std::vector<float> weights, std::int64_t step);

  const Replica& replica_;
  SavedModel model_;
  std::vector<float> best_weights_;
  std::future<void> writing_weights_, writing_checkpoint_;
};

}  // namespace gputrain
