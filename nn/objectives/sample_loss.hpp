// Makes an objective of a loss that is defined sample by sample, as a plugin's is.
#pragma once

#include "nn/objectives/objective.hpp"

namespace gputrain::nn {

// Returns an op that writes each sample's loss to `losses`, and its gradient by `output`. All but the targets
// are f32.
using SampleLoss = std::function<Op(const Tensor& output, const Tensor& targets, const Tensor& losses,
                                    const Tensor& gradient)>;

Objective objective_of(const std::string& name, TargetKind targets, const SampleLoss& sample_loss);

// Writes the totals and the gradient of `loss` from those of the samples. A sample whose targets are all
// ignored does not count.
struct ReduceSampleLosses {
  static constexpr auto name = "reduce_sample_losses";
  Loss loss;
  Tensor losses, gradient;
  Tensor counts;  // 1 for each sample that counts, and otherwise 0.
  Access access() const {
    return {{loss.targets, loss.row_mask, loss.state, losses, gradient}, {loss.totals, loss.doutput, counts}};
  }
};

// Both back ends compile these stages. T is the type of the activations.
template <class T>
struct SampleLossStage {
  enum Kind { find_counted, scale_gradient, sum_totals };

  Kind kind;
  const int* labels;  // If this is null, the targets are values.
  const float *targets, *row_mask, *losses, *gradient;
  const OptimizerState* state;
  float* counts;
  LossTotals* totals;
  T* doutput;
  std::int64_t rows, targets_per_row, outputs_per_row;
  float factor;

  // Calls run(items, stage) for each stage in turn.
  template <class Addresses, class Run>
  static void run_all(const ReduceSampleLosses& op, const Addresses& at, Run run) {
    const Loss& loss = op.loss;
    const auto stage = [&](Kind kind) {
      return SampleLossStage{kind,
                             loss.targets.type == DType::i32 ? at.template data<int>(loss.targets) : nullptr,
                             at.data(loss.targets),
                             at.data(loss.row_mask),
                             at.data(op.losses),
                             at.data(op.gradient),
                             at.template data<OptimizerState>(loss.state),
                             at.data(op.counts),
                             at.template data<LossTotals>(loss.totals),
                             at.template data<T>(loss.doutput),
                             op.counts.size(),
                             loss.targets.shape.sample_size(),
                             op.gradient.shape.sample_size(),
                             loss.factor};
    };
    run(op.counts.size(), stage(find_counted));
    if (loss.doutput) run(op.gradient.size(), stage(scale_gradient));
    run(1, stage(sum_totals));
  }

  GPUTRAIN_PORTABLE void operator()(std::int64_t item) const {
    if (kind == find_counted) counts[item] = row_mask[item] != 0 && has_target(item) ? 1 : 0;
    if (kind == scale_gradient)
      doutput[item] = static_cast<T>(
          counts[item / outputs_per_row] != 0 ? gradient[item] * factor * state->loss_scale : 0.0F);
    if (kind != sum_totals) return;
    LossTotals sum{};
    for (std::int64_t row = 0; row < rows; ++row) {
      if (counts[row] != 0) sum = {sum.loss + losses[row], sum.weight + 1};
    }
    *totals = {sum.loss * factor, sum.weight * factor};
  }

  // The comparison is false for NaN.
  GPUTRAIN_PORTABLE bool has_target(std::int64_t row) const {
    for (std::int64_t i = row * targets_per_row; i < (row + 1) * targets_per_row; ++i) {
      if (labels != nullptr ? labels[i] != ignored_label : fabsf(targets[i]) >= 0) return true;
    }
    return false;
  }
};

}  // namespace gputrain::nn
