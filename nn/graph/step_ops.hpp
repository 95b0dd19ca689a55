// The ops around the model: loading a batch, the loss, the exchange between ranks and the update. An op that
// has a `times` tensor adds its duration to the StepTimes there; the tensor may be absent.
#pragma once

#include "nn/graph/collective.hpp"
#include "nn/graph/op.hpp"
#include "nn/graph/optimizer.hpp"
#include "nn/graph/pointwise.hpp"
#include "nn/graph/sampling.hpp"

namespace gputrain::nn {

// Where the device's time goes, as measured by the step itself. Each field sums the lengths of many spans.
// The op that begins a span subtracts the clock's reading, and the op that ends it adds the reading. The sums
// thus need no other state, and are right whenever no step runs.
struct StepTimes {
  using Nanoseconds = unsigned long long;  // CUDA's atomics take this type.

  Nanoseconds total = 0;     // From a step's first op to its last.
  Nanoseconds loading = 0;   // The part of `total` spent on gathering the batch.
  Nanoseconds exchange = 0;  // The part of `total` spent on all-reduces that no computation overlaps.
};

// Gathers a batch from the stored samples, and augments and normalises it. A normalisation has a row of
// scales and then a row of shifts, with a value for each channel. Labels and tokens have no normalisation.
struct LoadBatch {
  static constexpr auto name = "load_batch";
  Tensor stored_inputs, stored_targets, input_normalization, target_normalization, cursor;
  Tensor inputs, targets;
  Tensor keys;      // A RandomKey for each row.
  Tensor row_mask;  // 1 for a row that holds a sample, and 0 for one that pads the last batch.
  Sampling sampling;
  Tensor times;
  Access access() const {
    return {{stored_inputs, stored_targets, input_normalization, target_normalization, cursor},
            {inputs, targets, keys, row_mask, times}};
  }
};

// Moves a Cursor on to the next pass or validation batch.
struct AdvanceRows {
  static constexpr auto name = "advance_rows";
  Tensor cursor;
  int rows = 0;
  Access access() const { return {{cursor}, {cursor}}; }
};

// Writes LossTotals and the gradient as sums times `factor`; the update later divides by the total weight.
// The targets are a class for each pixel (i32) or a value for each output (f32). The loss skips ignored_label
// and NaN. `state` is the OptimizerState, which supplies the loss scale. For labels, `class_weights` has the
// weight of each label's positives. It and `doutput` may be absent, and `doutput` may be the output itself.
struct Loss {
  static constexpr auto name = "loss";
  Tensor output, targets, row_mask, class_weights, state, totals, doutput;
  std::string formula;  // The name under which an objective has registered the kernel.
  float smoothing = 0, factor = 1;
  // With labels, this many channels at the end of the output may be padding. Their gradient is zero.
  int padding = 0;

  int classes() const { return output.shape.c - padding; }
  Access access() const { return {{output, targets, row_mask, class_weights, state}, {totals, doutput}}; }
};

// Ends one part of a program. Backend::resume runs the next part.
struct Pause {
  static constexpr auto name = "pause";
  Access access() const { return {}; }
};

// This op and the next hand a step's output to the program that embeds gputrain, and take its gradient back.
// That host's tensors are f32, in NCHW order, and in the targets' own units. `normalization` is the targets'
// normalisation, and is absent if they have none.
struct ExportOutput {
  static constexpr auto name = "export_output";
  Tensor output, normalization, host_output;
  Access access() const { return {{output, normalization}, {host_output}}; }
};

// Takes the place of a Loss. The host's gradient is that of a mean over this rank's rows, and `share` is the
// part of the global batch that those rows make up.
struct ImportGradient {
  static constexpr auto name = "import_gradient";
  Tensor host_gradient, normalization, state, totals, doutput;
  float share = 1;
  Access access() const { return {{host_gradient, normalization, state}, {totals, doutput}}; }
};

// Where one value of an NHWC tensor lies in the host's tensor, and how the two are scaled.
struct HostValue {
  GPUTRAIN_PORTABLE HostValue(const Shape& shape, std::int64_t index, const float* normalization) {
    const std::int64_t channel = index % shape.c;
    const std::int64_t in_sample = index % shape.sample_size();
    nchw_index = index - in_sample + channel * shape.h * shape.w + in_sample / shape.c;
    if (normalization == nullptr) return;
    scale = normalization[channel];
    shift = normalization[shape.c + channel];
  }

  std::int64_t nchw_index;
  float scale = 1, shift = 0;  // The model's value is the host's times `scale`, plus `shift`.
};

// Fills y with zeros.
struct Clear {
  static constexpr auto name = "clear";
  Tensor y;
  Access access() const { return {{}, {y}}; }
};

// Copies the bytes of x to y.
struct Copy {
  static constexpr auto name = "copy";
  Tensor x, y;
  bool is_fetch = false;  // Whether it fills a page.
  Access access() const { return {{x}, {y}}; }
};

// Copies x to y. Both have floating-point types, and at least one of them is f32.
struct Convert {
  static constexpr auto name = "convert";
  Tensor x, y;
  Access access() const { return {{x}, {y}}; }
};

// Runs a collective on `values`.
struct Exchange {
  static constexpr auto name = "exchange";
  ExchangeKind kind = ExchangeKind::all_reduce;
  Tensor values, times;
  bool is_last = false;  // Whether it is for the step's last bucket of gradients.
  bool is_of_batch_norm = false;

  ExchangeSpec spec() const {
    return {kind, values.type, static_cast<std::size_t>(values.size()), is_of_batch_norm};
  }
  Access access() const { return {{values}, {values, times}}; }
};

// Sums the squared gradients of each run of `segments_per_sum` Segments. Any sums beyond those are zero.
struct SumSquares {
  static constexpr auto name = "sum_squares";
  static constexpr int segments_per_sum = 16;
  Tensor gradients, segments, sums;
  Access access() const { return {{gradients, segments}, {sums}}; }
};

// Runs UpdateRule::begin. `squares` is the output of SumSquares, and is absent if the rule needs no norm.
struct BeginUpdate {
  static constexpr auto name = "begin_update";
  Tensor totals, squares, state, cursor, records, factors;
  UpdateRule rule;
  Access access() const { return {{totals, squares, state, cursor}, {state, cursor, records, factors}}; }
};

// Moves each running statistic towards the batch's. `momenta` has a value for each of them.
struct UpdateStatistics {
  static constexpr auto name = "update_statistics";
  Tensor momenta, factors, batch, running;
  Access access() const { return {{momenta, factors, batch}, {running}}; }
};

// Moves each moving average towards its value. `half_averages` is a copy in 16 bits, and may be absent.
struct UpdateAverages {
  static constexpr auto name = "update_averages";
  Tensor factors, values, averages, half_averages;
  Access access() const { return {{factors, values, averages}, {averages, half_averages}}; }
};

// Updates the weights of one bucket. The tensors are this rank's share of it in each flat buffer, and those
// that the optimizer or the precision does not need are absent. A segment's offset counts within the
// gradients' buffer.
struct Update {
  static constexpr auto name = "update";
  Tensor segments, factors, gradients, weights, first_moments, second_moments, half_weights;
  // Only the last bucket has these. Reading all weights makes it wait for the other buckets, so that it can
  // record the end of the step.
  Tensor times, all_weights, all_paged_weights;
  Access access() const {
    return {{segments, factors, gradients, all_weights, all_paged_weights},
            {weights, first_moments, second_moments, half_weights, times}};
  }
};

}  // namespace gputrain::nn
