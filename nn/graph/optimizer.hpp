// The update rule: what is decided once per step, and what then happens to each weight.
#pragma once

#include <cmath>
#include <cstdint>

#include "nn/graph/sampling.hpp"

namespace gputrain::nn {

enum class OptimizerKind : std::uint8_t { sgd, adamw };

struct Optimizer {
  OptimizerKind kind = OptimizerKind::adamw;
  double lr = 1e-3;
  double momentum = 0;
  bool nesterov = false;
  double beta1 = 0.9, beta2 = 0.999, eps = 1e-8;
  double clip_norm = 0;  // Zero turns clipping off.
  double ema = 0;        // The decay of the moving average of the weights. Zero turns it off.
};

enum class ScheduleKind : std::uint8_t { constant, cosine, linear, step, plateau };

// The learning rate as a function of the step.
struct Schedule {
  static constexpr int max_milestones = 32;

  ScheduleKind kind = ScheduleKind::constant;
  std::int64_t warmup_steps = 0;
  std::int64_t total_steps = 1;
  double gamma = 0.1;
  double final = 0;  // Where a cosine or a linear schedule ends, as a part of the peak.
  int milestone_count = 0;
  std::int64_t milestones[max_milestones] = {};  // In steps.

  // Returns the learning rate as a part of its peak. `step` counts from 0.
  GPUTRAIN_PORTABLE double factor(std::int64_t step) const {
    constexpr double pi = 3.14159265358979323846;
    double decay = 1;
    for (int i = 0; i < milestone_count; ++i) decay *= step >= milestones[i] ? gamma : 1;
    if (step < warmup_steps) return decay * static_cast<double>(step + 1) / static_cast<double>(warmup_steps);
    const double done =
        static_cast<double>(step - warmup_steps) / static_cast<double>(total_steps - warmup_steps);
    if (kind == ScheduleKind::cosine) return final + (1 - final) * (1 + cos(pi * done)) / 2;
    if (kind == ScheduleKind::linear) return final + (1 - final) * (1 - done);
    return decay;
  }
};

// A run of the flat weight buffer that lies within one parameter. One thread block updates it.
struct Segment {
  static constexpr int max_size = 2048;

  std::int64_t offset;
  int size;
  float lr_scale, weight_decay;
};

// The mean loss is `loss` divided by `weight`. Both are summed over passes and ranks.
struct LossTotals {
  float loss, weight;
};

// The coefficients of one step, in the form that the code for each weight uses.
struct UpdateFactors {
  OptimizerKind kind;
  bool nesterov;
  bool skip;  // The gradients overflowed, so nothing may change.
  float lr;
  float gradient_scale;  // Averages the gradients, removes the loss scale, and clips them.
  float momentum, one_minus_beta1, one_minus_beta2, eps;
  float first_correction, second_correction;  // Adam's bias corrections, as factors.
  float ema_rate;                             // One minus the decay of the moving average.
};

struct OptimizerState {
  static constexpr float initial_loss_scale = 65536;
  static constexpr int steps_between_growth = 2000;

  std::int64_t updates = 0;  // Steps that were not skipped.
  float loss_scale = 1;
  int steps_since_overflow = 0;
  double lr_factor = 1;  // The host sets this, for a schedule that follows the validations.
};

// The device writes each step's record to a ring buffer, and the host reads it some steps later.
struct StepRecord {
  static constexpr int ring_size = 256;

  float loss, lr;
  bool has_targets;  // If every target of the batch is ignored, the loss is 0 and means nothing.
};

struct UpdateRule {
  Optimizer optimizer;
  Schedule schedule;
  bool scale_loss = false;  // Dynamic loss scaling, which fp16 needs.

  bool needs_gradient_norm() const { return scale_loss || optimizer.clip_norm > 0; }

  // Works out a step's coefficients, writes its record, and moves the cursor on to the next step. `squares`
  // is the sum of the squared gradients before any scaling, and matters only if needs_gradient_norm().
  GPUTRAIN_PORTABLE UpdateFactors begin(const LossTotals& totals, double squares, OptimizerState& state,
                                        Cursor& cursor, StepRecord* ring) const {
    const double lr = optimizer.lr * schedule.factor(cursor.step) * state.lr_factor;
    const double per_weight = totals.weight == 0 ? 0 : 1.0 / totals.weight;
    ring[cursor.step % StepRecord::ring_size] = {static_cast<float>(totals.loss * per_weight),
                                                 static_cast<float>(lr), totals.weight != 0};
    cursor = {cursor.step + 1, 0};

    double scale = per_weight / state.loss_scale;
    if (optimizer.clip_norm > 0) scale *= fmin(1.0, optimizer.clip_norm / (sqrt(squares) * scale + 1e-6));
    const bool overflowed = scale_loss && !(squares < HUGE_VAL);
    if (scale_loss) adapt_loss_scale(state, overflowed);
    if (!overflowed) ++state.updates;
    const auto updates = static_cast<double>(state.updates);
    return {optimizer.kind, optimizer.nesterov, overflowed, static_cast<float>(lr), static_cast<float>(scale),
            static_cast<float>(optimizer.momentum), static_cast<float>(1 - optimizer.beta1),
            static_cast<float>(1 - optimizer.beta2), static_cast<float>(optimizer.eps),
            static_cast<float>(1 / (1 - pow(optimizer.beta1, updates))),
            static_cast<float>(1 / sqrt(1 - pow(optimizer.beta2, updates))),
            // This warm-up is that of timm's ModelEmaV3.
            overflowed || optimizer.ema == 0
                ? 0
                : static_cast<float>(fmax(1 - optimizer.ema, pow(updates, -2.0 / 3)))};
  }

  GPUTRAIN_PORTABLE static void adapt_loss_scale(OptimizerState& state, bool overflowed) {
    if (overflowed) {
      state.loss_scale = fmaxf(state.loss_scale / 2, 0x1p-14F);
      state.steps_since_overflow = 0;
    } else if (++state.steps_since_overflow == OptimizerState::steps_between_growth) {
      state.loss_scale = fminf(state.loss_scale * 2, 0x1p32F);
      state.steps_since_overflow = 0;
    }
  }
};

GPUTRAIN_PORTABLE float updated_statistic(float running, float batch, float momentum) {
  return running + momentum * (batch - running);
}

// These return the new weight, and update the moments in place. They follow torch.optim.
GPUTRAIN_PORTABLE float updated_by_sgd(const UpdateFactors& f, const Segment& segment, float weight,
                                       float gradient, float& velocity) {
  const float decayed = gradient * f.gradient_scale + segment.weight_decay * weight;
  velocity = f.momentum * velocity + decayed;
  return weight - f.lr * segment.lr_scale * (f.nesterov ? decayed + f.momentum * velocity : velocity);
}

GPUTRAIN_PORTABLE float updated_by_adamw(const UpdateFactors& f, const Segment& segment, float weight,
                                         float gradient, float& first, float& second) {
  const float scaled = gradient * f.gradient_scale;
  const float lr = f.lr * segment.lr_scale;
  first += f.one_minus_beta1 * (scaled - first);
  second += f.one_minus_beta2 * (scaled * scaled - second);
  return weight * (1 - lr * segment.weight_decay) -
         lr * f.first_correction * first / (sqrtf(second) * f.second_correction + f.eps);
}

}  // namespace gputrain::nn
