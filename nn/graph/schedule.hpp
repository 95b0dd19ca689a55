// The learning rate as a function of the step.
#pragma once

#include <cmath>
#include <cstdint>

#include "nn/core/portable.hpp"

namespace gputrain::nn {

enum class ScheduleKind : std::uint8_t { constant, cosine, linear, step, plateau };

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

}  // namespace gputrain::nn
