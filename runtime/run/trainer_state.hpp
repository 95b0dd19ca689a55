// How far a run has come: all that its loop remembers beside the model and the optimizer.
#pragma once

#include <gputrain/train.hpp>

namespace gputrain {

struct TrainerState {
  std::int64_t step = 0;
  double logged_loss = 0;    // of the last line of the metrics
  double unlogged_loss = 0;  // summed over the steps since
  std::int64_t unlogged_steps = 0;
  std::optional<Validation> latest, best;
  int validations_since_best = 0;
};

}  // namespace gputrain
