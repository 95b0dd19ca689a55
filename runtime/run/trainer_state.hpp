// What the training loop must remember across a resume, apart from the weights and the optimizer.
#pragma once

#include <gputrain/train.hpp>

namespace gputrain {

struct TrainerState {
  std::int64_t step = 0;
  double logged_loss = 0;    // The loss in the last line of metrics.jsonl.
  double unlogged_loss = 0;  // The sum of the losses of the steps since that line.
  std::int64_t unlogged_steps = 0;
  std::optional<Validation> latest, best;
  int validations_since_best = 0;
};

}  // namespace gputrain
