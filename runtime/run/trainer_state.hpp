// What the training loop must remember across a resume, apart from the weights and the optimizer.
#pragma once

#include <gputrain/train.hpp>

#include "runtime/base/json.hpp"

namespace gputrain {

// The state of the plateau schedule.
struct Plateau {
  std::optional<double> best;  // The monitored figure, negated if lower is better.
  int validations = 0;         // Since that best, or since the last reduction.
  int reductions = 0;
};

struct TrainerState {
  std::int64_t step = 0;
  double logged_loss = 0;    // The loss in the last line of metrics.jsonl.
  double unlogged_loss = 0;  // The sum of the losses of the steps since that line.
  std::int64_t unlogged_steps = 0;
  std::optional<Validation> latest, best;
  int validations_since_best = 0;
  Plateau plateau;
};

// Checkpoints store these fields, so their names must not change.
GPUTRAIN_JSON_FIELDS(Validation, step, epoch, loss, accuracy, balanced_accuracy, samples, perplexity, figures,
                     best)
GPUTRAIN_JSON_FIELDS(Plateau, best, validations, reductions)
GPUTRAIN_JSON_FIELDS(TrainerState, step, logged_loss, unlogged_loss, unlogged_steps, latest, best,
                     validations_since_best, plateau)

}  // namespace gputrain
