// The ops around the model: loading a batch, the loss, the exchange between ranks and the update.
#pragma once

#include "nn/core/tensor.hpp"
#include "nn/graph/optimizer.hpp"
#include "nn/graph/pointwise.hpp"
#include "nn/graph/sampling.hpp"
#include "nn/graph/timing.hpp"

namespace gputrain::nn {

// Gathers, augments and normalises. A normalisation is a row of scales, then a row of shifts; labels have
// none. `present` is 1 for a real row and 0 for padding. Ops with `times` add to those StepTimes.
struct LoadBatch {
  Tensor all_inputs, all_targets, input_normalization, target_normalization, clock;
  Tensor inputs, targets, keys, present;
  Sampling sampling;
  Tensor times;
  Access access() const {
    return {{all_inputs, all_targets, input_normalization, target_normalization, clock},
            {inputs, targets, keys, present, times}};
  }
};

struct AdvanceRows {
  Tensor clock;
  int rows = 0;
  Access access() const { return {{clock}, {clock}}; }
};

// Writes LossTotals and the optional gradient as sums times `factor`; the update divides by the total weight.
// Targets are a label per pixel (i32) or a value per output. `state` supplies the loss scale.
struct Loss {
  Tensor output, targets, present, class_weights, state, totals, doutput;
  LossKind kind = LossKind::cross_entropy;
  float smoothing = 0, factor = 1;
  Access access() const { return {{output, targets, present, class_weights, state}, {totals, doutput}}; }
};

// Adds one validation batch to `tallies`, which are f64.
struct Tally {
  // From `per_class` on, each class has two: how often it was the target, and how often it was then found.
  enum Slot { loss, weight, samples, per_class };

  Tensor output, targets, present, totals, tallies;
  LossKind kind = LossKind::cross_entropy;
  Access access() const { return {{output, targets, present, totals, tallies}, {tallies}}; }
};

struct Clear {
  Tensor y;
  Access access() const { return {{}, {y}}; }
};

// Between f32 and another float type, or itself.
struct Convert {
  Tensor x, y;
  Access access() const { return {{x}, {y}}; }
};

struct AllReduce {
  Tensor values, times;
  bool is_last = false;
  Access access() const { return {{values}, {values, times}}; }
};

// One sum per segment; running statistics count as zero.
struct SumSquares {
  Tensor gradients, segments, sums;
  Access access() const { return {{gradients, segments}, {sums}}; }
};

struct BeginUpdate {
  Tensor totals, squares, state, clock, records, factors;
  UpdateRule rule;
  Access access() const { return {{totals, squares, state, clock}, {state, clock, records, factors}}; }
};

// Updates one bucket. The flat tensors are that bucket's slices; those that the rule does not need are
// absent.
struct Update {
  Tensor segments, factors, gradients, weights, first_moments, second_moments, narrow_weights;
  Tensor times, all_weights;  // of the last bucket, which waits for the others and so ends the step
  Access access() const {
    return {{segments, factors, gradients, all_weights},
            {weights, first_moments, second_moments, narrow_weights, times}};
  }
};

}  // namespace gputrain::nn
