#include "nn/step/step_graph.hpp"

#include <algorithm>
#include <map>

#include "nn/graph/host_ops.hpp"
#include "nn/graph/layer_ops.hpp"
#include "nn/graph/mixing.hpp"
#include "nn/graph/step_ops.hpp"
#include "nn/passes/differentiate.hpp"
#include "nn/passes/join_pointwise.hpp"
#include "nn/passes/pad_channels.hpp"

namespace gputrain::nn {
namespace {

constexpr Lifetime persistent = Lifetime::persistent;
constexpr std::size_t ring_slots = 4;

bool writes_into(const Op& op, const Tensor& range) {
  return std::ranges::any_of(op.access().writes, [&](const Tensor& written) {
    return written.buffer == range.buffer && written.offset + written.size() > range.offset &&
           written.offset < range.offset + range.size();
  });
}

class StepBuilder {
 public:
  StepBuilder(const Recipe& recipe, StepGraph& step) : recipe_(recipe), step_(step), graph_(step.graph) {}

  void build() {
    add_data();
    step_.optimizer_state = graph_.add_records<OptimizerState>(1, persistent);
    if (recipe_.trains) add_training();
    is_hosted() ? add_inference() : add_validation();
  }

 private:
  struct Pass {
    Program ops;
    LoadBatch batch;
    Forward forward;
  };

  void add_training() {
    step_.times = graph_.add_records<StepTimes>(1, persistent);
    Program last_pass = forward_and_backward(pass_rows(recipe_.passes - 1));
    add_optimizer_buffers();
    add_early_passes();
    insert_exchange(last_pass);
    append_update(last_pass);
    step_.passes.push_back(graph_.add_program(std::move(last_pass)));
    if (is_hosted() && recipe_.passes == 1) add_host_loss_step();
  }

  bool is_hosted() const { return recipe_.data.mode == DataMode::hosted; }

  int pass_rows(int pass) const {
    return split_evenly(recipe_.batch_slice.size(), recipe_.passes, pass).size();
  }

  Tensor loss_totals() const { return step_.store.batch_statistics.slice(0, vector_shape(2)); }

  void add_data() {
    const DataLayout& data = recipe_.data;
    const auto store = [&](int samples, int batch_rows) {
      const auto add_samples = [&](int rows, Lifetime lifetime) {
        return SampleTensors{graph_.add(data.input.with_rows(rows), data.input_type, lifetime),
                             graph_.add(data.target.with_rows(rows), data.target_type, lifetime)};
      };
      SampleBuffers result{
          add_samples(data.mode == DataMode::resident || samples == 0 ? samples : batch_rows, persistent),
          graph_.add_records<Cursor>(1, persistent)};
      while (data.mode == DataMode::streamed && samples > 0 && result.ring.size() < ring_slots)
        result.ring.push_back(add_samples(batch_rows, Lifetime::host_visible));
      if (is_hosted() && samples > 0) add_nchw_batch(result);
      return result;
    };
    // A host program has no neighbour to give, so its last row mixes with its first.
    const int neighbours = recipe_.augmentation.mixes() && !is_hosted() ? 1 : 0;
    step_.train = store(recipe_.trains ? data.train_samples : 0, recipe_.batch_slice.size() + neighbours);
    step_.val = store(is_hosted() ? pass_rows(0) : recipe_.val_slice.size(), pass_rows(0));
    step_.input_normalization = graph_.add({2, 1, 1, data.input.c}, DType::f32, persistent);
    if (data.target_type == DType::f32)
      step_.target_normalization = graph_.add({2, 1, 1, data.target.c}, DType::f32, persistent);
    if (recipe_.weighted_classes)
      step_.class_weights = graph_.add(vector_shape(data.output.c), DType::f32, persistent);
  }

  void add_nchw_batch(SampleBuffers& samples) {
    Program ops;
    const auto nchw_for = [&](const Tensor& slot) {
      if (slot.shape.c == 1 || !slot.shape.is_spatial()) return slot;
      const Tensor nchw = graph_.add(slot.shape, slot.type, persistent);
      ops.emplace_back(Transpose{nchw, slot, slot.shape.c});
      return nchw;
    };
    samples.nchw = {nchw_for(samples.stored.inputs), nchw_for(samples.stored.targets)};
    if (!ops.empty()) samples.to_nhwc = graph_.add_program(std::move(ops));
  }

  void add_optimizer_buffers() {
    const ParameterStore& store = step_.store;
    const auto add_like = [&](const Tensor& flat) { return graph_.add(flat.shape, DType::f32, persistent); };
    const bool is_adamw = recipe_.optimizer.kind == OptimizerKind::adamw;
    if (is_adamw || recipe_.optimizer.momentum != 0) step_.first_moments = add_like(store.weights);
    if (is_adamw) step_.second_moments = add_like(store.weights);
    if (std::ranges::any_of(store.parameters, &Parameter::is_running))
      step_.statistic_momenta = add_like(store.running_statistics);
    if (recipe_.optimizer.ema > 0) {
      step_.averaged_weights = add_like(store.weights);
      step_.averaged_statistics = add_like(store.running_statistics);
      if (store.half_weights)
        step_.averaged_half_weights =
            graph_.add(store.half_weights.shape, store.half_weights.type, persistent);
    }
    if (recipe_.passes > 1) {
      earlier_gradients_ = add_like(store.gradients);
      earlier_statistics_ = add_like(store.batch_statistics);
    }
    step_.bucket_plan = plan_buckets(store.parameters, recipe_);
    step_.segments = graph_.add_records<Segment>(step_.bucket_plan.segments.size(), persistent);
    step_.records = graph_.add_records<StepRecord>(StepRecord::ring_size, Lifetime::host_visible);
  }

  Pass load_and_forward(const SampleBuffers& samples, Sampling sampling, int rows, bool training,
                        bool is_for_host = false) {
    const DataLayout& data = recipe_.data;
    if (data.mode != DataMode::resident) sampling.staged_rows = samples.stored.inputs.shape.n;
    const int loaded = rows + (sampling.augmentation.mixes() ? 1 : 0);
    const LoadBatch batch{
        samples.stored.inputs,
        samples.stored.targets,
        step_.input_normalization,
        step_.target_normalization,
        samples.cursor,
        graph_.add(data.input.with_rows(loaded), data.has_tokens() ? DType::i32 : recipe_.compute_type),
        graph_.add(data.target.with_rows(loaded), data.target_type),
        graph_.add_records<RandomKey>(loaded, Lifetime::temporary),
        graph_.add(vector_shape(loaded), DType::f32),
        sampling,
        training ? step_.times : Tensor{}};
    Pass pass{{batch}, batch};
    if (sampling.augmentation.mixes()) append_mixing(pass, rows);
    const float share = static_cast<float>(rows) / static_cast<float>(recipe_.batch_size);
    std::optional<ParameterStore> averages;
    if (!training && step_.averaged_weights) averages = store_of_averages();
    ParameterStore& store = averages ? *averages : step_.store;
    pass.forward =
        trace(graph_, store, recipe_.model, pass.batch.inputs,
              {training, share, batch.keys, data.output, true, data.end_token, training && recipe_.fp8});
    if (recipe_.is_for_gpu) {
      join_pointwise(pass.forward);
      // The logits of tokens stay padded if only the loss reads them.
      pad_channels(graph_, store.parameters, pass.forward, min_size_to_pad,
                   data.has_tokens() && !is_for_host);
    }
    append(pass.ops, pass.forward.ops);
    return pass;
  }

  // Replaces the inputs and the targets of the pass by mixed ones.
  void append_mixing(Pass& pass, int rows) {
    LoadBatch& batch = pass.batch;
    const Tensor draw = graph_.add_records<MixDraw>(1, Lifetime::temporary);
    pass.ops.emplace_back(DrawMix{batch.cursor, draw, batch.sampling, recipe_.data.input});
    const auto mixed = [&](const Tensor& x, const Shape& sample, DType type) {
      const Tensor y = graph_.add(sample.with_rows(rows), type);
      pass.ops.emplace_back(MixRows{draw, x, y});
      return y;
    };
    batch.inputs = mixed(batch.inputs, recipe_.data.input, batch.inputs.type);
    batch.targets = mixed(batch.targets, recipe_.data.output, DType::f32);
  }

  ParameterStore store_of_averages() const {
    ParameterStore store = step_.store;
    for (Parameter& parameter : store.parameters) {
      parameter.value = step_.averaged(parameter.value);
      parameter.half = step_.averaged(parameter.half);
    }
    return store;
  }

  Loss loss_of(const Pass& pass, const Tensor& totals, const Tensor& doutput) const {
    // The factor is close to one over the total weight, so that 16-bit gradients have the size that they have
    // in PyTorch.
    const Shape batch = recipe_.data.output.with_rows(recipe_.batch_size);
    const auto terms =
        static_cast<float>(recipe_.loss == LossKind::cross_entropy ? batch.pixels() : batch.size());
    return {pass.forward.output, pass.batch.targets, pass.batch.row_mask, step_.class_weights,
            step_.optimizer_state, totals, doutput, recipe_.loss,
            // A perplexity is that of the plain cross-entropy.
            doutput || !recipe_.data.has_tokens() ? recipe_.label_smoothing : 0, 1 / terms,
            pass.forward.output.shape.c - batch.c};
  }

  void append_backward(Pass& pass, const Tensor& doutput) {
    const Parameters& parameters = step_.store.parameters;
    if (count_trainable(parameters) == 0)
      throw ModelError("", "the model has nothing to learn\nadd a conv or linear layer that is not frozen");
    append(pass.ops, Backward(graph_, parameters, pass.forward.ops, pass.forward.output, doutput).ops());
  }

  Program forward_and_backward(int rows) {
    Pass pass = load_and_forward(step_.train, training_sampling(recipe_), rows, true);
    // The logits of tokens are the largest tensor by far, so their gradient takes their place.
    const bool overwrites = recipe_.data.has_tokens() && pass.ops.back().is<Linear>();
    const Tensor doutput = overwrites ? pass.forward.output : graph_.add_like(pass.forward.output);
    pass.ops.emplace_back(loss_of(pass, loss_totals(), doutput));
    append_backward(pass, doutput);
    return pass.ops;
  }

  // A host has a sequence's channels last, as they lie here.
  Tensor for_host(const Tensor& tensor) const {
    return recipe_.data.has_tokens() ? tensor.reshaped(tensor.shape.flattened()) : tensor;
  }

  Tensor export_output(Pass& pass) {
    const Tensor output = for_host(pass.forward.output);
    const Tensor nchw = graph_.add(output.shape, DType::f32, persistent);
    pass.ops.emplace_back(ExportOutput{output, step_.target_normalization, nchw});
    return nchw;
  }

  void add_host_loss_step() {
    const int rows = pass_rows(0);
    Pass pass = load_and_forward(step_.train, training_sampling(recipe_), rows, true, true);
    const Tensor output = export_output(pass);
    const Tensor gradient = graph_.add(output.shape, DType::f32, persistent);
    const Tensor doutput = graph_.add_like(pass.forward.output);
    pass.ops.emplace_back(Pause{});
    pass.ops.emplace_back(ImportGradient{gradient, step_.target_normalization, step_.optimizer_state,
                                         loss_totals(), for_host(doutput),
                                         static_cast<float>(rows) / static_cast<float>(recipe_.batch_size)});
    append_backward(pass, doutput);
    insert_exchange(pass.ops);
    pass.ops.emplace_back(Pause{});
    append_update(pass.ops);
    step_.host_loss_step = {graph_.add_program(std::move(pass.ops)), output, gradient};
  }

  void add_inference() {
    const int rows = pass_rows(0);
    Pass pass =
        load_and_forward(step_.val, {.samples = rows, .batch_size = rows, .end = rows}, rows, false, true);
    step_.val_output = export_output(pass);
    step_.validate = graph_.add_program(std::move(pass.ops));
  }

  // Passes differ by at most one row, so two programs serve any number of them.
  void add_early_passes() {
    std::map<int, int> program_by_rows;
    for (int pass = 0; pass + 1 < recipe_.passes; ++pass) {
      const int rows = pass_rows(pass);
      if (!program_by_rows.contains(rows)) {
        Program ops = forward_and_backward(rows);
        ops.emplace_back(Add{earlier_statistics_, step_.store.batch_statistics, earlier_statistics_});
        ops.emplace_back(Add{earlier_gradients_, step_.store.gradients, earlier_gradients_});
        ops.emplace_back(AdvanceRows{step_.train.cursor, rows});
        program_by_rows[rows] = graph_.add_program(std::move(ops));
      }
      step_.passes.push_back(program_by_rows[rows]);
    }
  }

  // Sums the batch's statistics, and then each bucket of gradients, over passes and ranks. Each sum starts as
  // soon as its values are complete, but never out of order, since all ranks must run their collectives in
  // one order.
  void insert_exchange(Program& ops) const {
    std::ptrdiff_t position = 0;
    const auto insert_sum = [&](const Tensor& values, const Tensor& of_earlier_passes, bool is_last) {
      Program sum;
      if (of_earlier_passes) sum = {Add{values, of_earlier_passes, values}, Clear{of_earlier_passes}};
      if (recipe_.has_peers) sum.emplace_back(AllReduce{values, step_.times, is_last});
      const auto last_writer =
          std::find_if(ops.rbegin(), ops.rend(), [&](const Op& op) { return writes_into(op, values); });
      position = std::max(position, ops.rend() - last_writer);
      ops.insert(ops.begin() + position, sum.begin(), sum.end());
      position += std::ssize(sum);
    };
    insert_sum(step_.store.batch_statistics, earlier_statistics_, false);
    for (const Bucket& bucket : step_.bucket_plan.buckets)
      insert_sum(bucket.of(step_.store.gradients), bucket.of(earlier_gradients_), bucket.is_last());
  }

  void append_update(Program& ops) {
    const UpdateRule rule{recipe_.optimizer, recipe_.schedule, recipe_.compute_type == DType::f16};
    const ParameterStore& store = step_.store;
    Tensor squares;
    if (rule.needs_gradient_norm()) {
      squares = graph_.add(vector_shape(ceil_div(step_.segments.shape.n, SumSquares::segments_per_sum)),
                           DType::f32);
      ops.emplace_back(SumSquares{store.gradients, step_.segments, squares});
    }
    // The factors are persistent, since sharing the arena would make the update wait for unrelated ops.
    const Tensor factors = graph_.add_records<UpdateFactors>(1, persistent);
    ops.emplace_back(BeginUpdate{loss_totals(), squares, step_.optimizer_state, step_.train.cursor,
                                 step_.records, factors, rule});
    if (step_.statistic_momenta)
      ops.emplace_back(UpdateStatistics{step_.statistic_momenta, factors, store.batch_statistics,
                                        store.running_statistics});
    if (step_.averaged_weights)
      ops.emplace_back(UpdateAverages{factors, store.running_statistics, step_.averaged_statistics});
    for (const Bucket& bucket : step_.bucket_plan.buckets) {
      const Tensor segments = step_.segments.slice(std::int64_t{sizeof(Segment)} * bucket.segments.begin,
                                                   step_.segments.shape.with_rows(bucket.segments.size()));
      ops.emplace_back(Update{segments, factors, bucket.of(store.gradients), bucket.of(store.weights),
                              bucket.of(step_.first_moments), bucket.of(step_.second_moments),
                              bucket.of(store.half_weights), bucket.is_last() ? step_.times : Tensor{},
                              bucket.is_last() ? store.weights : Tensor{}});
      if (step_.averaged_weights)
        ops.emplace_back(UpdateAverages{factors, bucket.of(store.weights), bucket.of(step_.averaged_weights),
                                        bucket.of(step_.averaged_half_weights)});
    }
  }

  // A validation batch has the size of a training pass, so that it needs no more memory and no tuning of its
  // own.
  void add_validation() {
    const int samples = recipe_.val_slice.size();
    // A model that only computes outputs has no other program that would declare its parameters.
    if (samples == 0 && recipe_.trains) return;
    const int rows = pass_rows(0);
    Pass pass =
        load_and_forward(step_.val, {.samples = samples, .batch_size = samples, .end = samples}, rows, false);
    if (samples == 0) return;
    if (recipe_.trains || recipe_.data.has_tokens()) {
      step_.val_totals = graph_.add(vector_shape(2), DType::f32, Lifetime::host_visible);
      pass.ops.emplace_back(loss_of(pass, step_.val_totals, {}));
    }
    if (!recipe_.data.has_tokens()) {
      step_.val_output = graph_.add(pass.forward.output.shape, DType::f32, persistent);
      pass.ops.emplace_back(Convert{pass.forward.output, step_.val_output});
    }
    pass.ops.emplace_back(AdvanceRows{step_.val.cursor, rows});
    step_.validate = graph_.add_program(std::move(pass.ops));
    step_.validation_batches = static_cast<int>(ceil_div<std::int64_t>(samples, rows));
  }

  const Recipe& recipe_;
  StepGraph& step_;
  Graph& graph_;
  Tensor earlier_gradients_, earlier_statistics_;  // The sums over all passes of a step but the last.
};

}  // namespace

Tensor StepGraph::averaged(Tensor parameter) const {
  for (const auto& [flat, averages] : {std::pair(store.weights, averaged_weights),
                                       {store.half_weights, averaged_half_weights},
                                       {store.running_statistics, averaged_statistics}}) {
    if (averages && parameter.buffer == flat.buffer) parameter.buffer = averages.buffer;
  }
  return parameter;
}

Sampling training_sampling(const Recipe& recipe) {
  return {recipe.seed,
          recipe.data.train_samples,
          recipe.batch_size,
          recipe.batch_slice.begin,
          recipe.batch_slice.end + (recipe.augmentation.mixes() ? 1 : 0),
          recipe.shuffle,
          recipe.augmentation};
}

StepGraph build_step_graph(const Recipe& recipe) {
  StepGraph step(recipe);
  StepBuilder(recipe, step).build();
  return step;
}

}  // namespace gputrain::nn
