#include "nn/step/step_graph.hpp"

#include <algorithm>
#include <map>

#include "nn/graph/differentiate.hpp"

namespace gputrain::nn {
namespace {

constexpr Lifetime persistent = Lifetime::persistent;
constexpr std::size_t ring_slots = 4;

void append(Program& program, const Program& more) {
  program.insert(program.end(), more.begin(), more.end());
}

Tensor part_of(const Tensor& flat, const Slice& slice) {
  return flat ? flat.slice(slice.begin, vector_shape(slice.size())) : Tensor{};
}

bool writes_into(const Op& op, const Tensor& range) {
  return std::ranges::any_of(access_of(op).writes, [&](const Tensor& written) {
    return written.buffer == range.buffer && written.offset >= range.offset &&
           written.offset < range.offset + range.size();
  });
}

class StepBuilder {
 public:
  StepBuilder(const Recipe& recipe, StepGraph& step) : recipe_(recipe), step_(step), graph_(step.graph) {}

  void build() {
    step_.model.frozen = recipe_.frozen;
    add_data();
    step_.optimizer_state = graph_.add_records<OptimizerState>(1, persistent);
    if (recipe_.trains) add_training();
    is_hosted() ? add_inference() : add_validation();
    if (const Tensor narrow = narrow_weights())
      step_.narrow_weights = graph_.add_program({Convert{step_.model.weights, narrow}});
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
    if (is_hosted() && recipe_.passes == 1) add_cut_step();
  }

  bool is_hosted() const { return recipe_.data.mode == DataMode::hosted; }

  int pass_rows(int pass) const {
    return split_evenly(recipe_.batch_slice.size(), recipe_.passes, pass).size();
  }

  Tensor narrow_weights() const {
    return recipe_.compute_type == DType::f32 ? Tensor{} : step_.model.compute_weights;
  }

  Tensor loss_totals() const { return step_.model.gradients.slice(0, vector_shape(2)); }

  void add_data() {
    const DataLayout& data = recipe_.data;
    const auto store = [&](int samples, int batch_rows) {
      const auto slot = [&](int rows, Lifetime lifetime) {
        return StoredSamples::Slot{graph_.add(data.input.with_rows(rows), data.input_type, lifetime),
                                   graph_.add(data.target.with_rows(rows), data.target_type, lifetime)};
      };
      const StoredSamples::Slot stored =
          slot(data.mode == DataMode::resident || samples == 0 ? samples : batch_rows, persistent);
      StoredSamples result{stored.inputs, stored.targets, graph_.add_records<Clock>(1, persistent)};
      while (data.mode == DataMode::streamed && samples > 0 && result.ring.size() < ring_slots)
        result.ring.push_back(slot(batch_rows, Lifetime::host_visible));
      if (is_hosted() && samples > 0) add_planar_slot(result);
      return result;
    };
    step_.train = store(recipe_.trains ? data.train_samples : 0, recipe_.batch_slice.size());
    step_.val = store(is_hosted() ? pass_rows(0) : recipe_.val_slice.size(), pass_rows(0));
    step_.input_normalization = graph_.add({2, 1, 1, data.input.c}, DType::f32, persistent);
    if (data.target_type == DType::f32)
      step_.target_normalization = graph_.add({2, 1, 1, data.target.c}, DType::f32, persistent);
    if (recipe_.weighted_classes)
      step_.class_weights = graph_.add(vector_shape(data.output.c), DType::f32, persistent);
  }

  void add_planar_slot(StoredSamples& samples) {
    Program ops;
    const auto planar_for = [&](const Tensor& slot) {
      if (slot.shape.c == 1 || !slot.shape.is_spatial()) return slot;
      const Tensor planar = graph_.add(slot.shape, slot.type, persistent);
      ops.emplace_back(Transpose{planar, slot, slot.shape.c});
      return planar;
    };
    samples.planar = {planar_for(samples.inputs), planar_for(samples.targets)};
    if (!ops.empty()) samples.interleave = graph_.add_program(std::move(ops));
  }

  void add_optimizer_buffers() {
    const Parameters& parameters = step_.model.parameters;

    const auto flat = [&] { return graph_.add(vector_shape(parameters.size), DType::f32, persistent); };
    const bool is_adamw = recipe_.optimizer.kind == OptimizerKind::adamw;
    if (is_adamw || recipe_.optimizer.momentum != 0) step_.first_moments = flat();
    if (is_adamw) step_.second_moments = flat();
    if (recipe_.passes > 1) earlier_gradients_ = flat();
    step_.bucket_plan = plan_buckets(parameters, recipe_);
    step_.segments = graph_.add_records<Segment>(step_.bucket_plan.segments.size(), persistent);
    step_.records = graph_.add_records<StepRecord>(StepRecord::ring_size, Lifetime::host_visible);
  }

  Pass load_and_forward(const StoredSamples& samples, Sampling sampling, int rows, bool training) {
    const DataLayout& data = recipe_.data;
    if (data.mode != DataMode::resident) sampling.slot_rows = samples.inputs.shape.n;
    const LoadBatch batch{samples.inputs,
                          samples.targets,
                          step_.input_normalization,
                          step_.target_normalization,
                          samples.clock,
                          graph_.add(data.input.with_rows(rows), recipe_.compute_type),
                          graph_.add(data.target.with_rows(rows), data.target_type),
                          graph_.add_records<RandomKey>(rows, Lifetime::temporary),
                          graph_.add(vector_shape(rows), DType::f32),
                          sampling,
                          training ? step_.times : Tensor{}};
    const float share = static_cast<float>(rows) / static_cast<float>(recipe_.batch_size);
    Pass pass{
        {batch},
        batch,
        trace(graph_, step_.model, recipe_.layers, batch.inputs, {training, share, batch.keys, data.output})};
    append(pass.ops, pass.forward.ops);
    return pass;
  }

  Loss loss_of(const Pass& pass, const Tensor& totals, const Tensor& doutput) const {
    // Close to one over the total weight, so that 16-bit gradients have the size that they have in PyTorch.
    const Shape batch = recipe_.data.output.with_rows(recipe_.batch_size);
    const auto terms =
        static_cast<float>(recipe_.loss == LossKind::cross_entropy ? batch.pixels() : batch.size());
    return {pass.forward.output,
            pass.batch.targets,
            pass.batch.present,
            step_.class_weights,
            step_.optimizer_state,
            totals,
            doutput,
            recipe_.loss,
            recipe_.label_smoothing,
            1 / terms};
  }

  void append_backward(Pass& pass, const Tensor& doutput) {
    const Parameters& parameters = step_.model.parameters;
    if (parameters.trainable_count() == 0)
      throw ModelError("", "the model has nothing to learn\nadd a conv or linear layer that is not frozen");
    std::set<std::int64_t> frozen;
    for (const Parameter& parameter : parameters.tensors) {
      if (parameter.is_frozen) frozen.insert(parameter.offset);
    }
    append(pass.ops, differentiate(graph_, pass.forward.ops, pass.forward.output, doutput,
                                   step_.model.gradients, {}, frozen)
                         .ops);
  }

  Program forward_and_backward(int rows) {
    Pass pass = load_and_forward(step_.train, training_sampling(recipe_), rows, true);
    const Tensor doutput = graph_.add_like(pass.forward.output);
    pass.ops.emplace_back(loss_of(pass, loss_totals(), doutput));
    append_backward(pass, doutput);
    return pass.ops;
  }

  Tensor give_output(Pass& pass) {
    const Tensor planar = graph_.add(pass.forward.output.shape, DType::f32, persistent);
    pass.ops.emplace_back(GiveOutput{pass.forward.output, step_.target_normalization, planar});
    return planar;
  }

  void add_cut_step() {
    const int rows = pass_rows(0);
    Pass pass = load_and_forward(step_.train, training_sampling(recipe_), rows, true);
    const Tensor output = give_output(pass);
    const Tensor gradient = graph_.add(output.shape, DType::f32, persistent);
    const Tensor doutput = graph_.add_like(pass.forward.output);
    pass.ops.emplace_back(Pause{});
    pass.ops.emplace_back(TakeGradient{gradient, step_.target_normalization, step_.optimizer_state,
                                       loss_totals(), doutput,
                                       static_cast<float>(rows) / static_cast<float>(recipe_.batch_size)});
    append_backward(pass, doutput);
    insert_exchange(pass.ops);
    pass.ops.emplace_back(Pause{});
    append_update(pass.ops);
    step_.cut = {graph_.add_program(std::move(pass.ops)), output, gradient};
  }

  void add_inference() {
    const int rows = pass_rows(0);
    Pass pass = load_and_forward(step_.val, {.samples = rows, .batch_size = rows, .end = rows}, rows, false);
    step_.val_output = give_output(pass);
    step_.validate = graph_.add_program(std::move(pass.ops));
  }

  // Passes differ by at most one row, so two programs serve any number of them.
  void add_early_passes() {
    std::map<int, int> program_by_rows;
    for (int pass = 0; pass + 1 < recipe_.passes; ++pass) {
      const int rows = pass_rows(pass);
      if (!program_by_rows.contains(rows)) {
        Program ops = forward_and_backward(rows);
        ops.emplace_back(Add{earlier_gradients_, step_.model.gradients, earlier_gradients_});
        ops.emplace_back(AdvanceRows{step_.train.clock, rows});
        program_by_rows[rows] = graph_.add_program(std::move(ops));
      }
      step_.passes.push_back(program_by_rows[rows]);
    }
  }

  // Each bucket is totalled as soon as it is complete, but always in order, which all ranks must agree on.
  void insert_exchange(Program& ops) const {
    std::ptrdiff_t earliest = 0;
    for (const Bucket& bucket : step_.bucket_plan.buckets) {
      const Tensor gradients = part_of(step_.model.gradients, bucket.values);
      Program exchange;
      if (const Tensor earlier = part_of(earlier_gradients_, bucket.values))
        exchange = {Add{gradients, earlier, gradients}, Clear{earlier}};
      if (recipe_.has_peers) exchange.emplace_back(AllReduce{gradients, step_.times, bucket.is_last()});
      const auto last_writer =
          std::find_if(ops.rbegin(), ops.rend(), [&](const Op& op) { return writes_into(op, gradients); });
      earliest = std::max(earliest, ops.rend() - last_writer);
      ops.insert(ops.begin() + earliest, exchange.begin(), exchange.end());
      earliest += std::ssize(exchange);
    }
  }

  void append_update(Program& ops) {
    const UpdateRule rule{recipe_.optimizer, recipe_.schedule, recipe_.compute_type == DType::f16};
    const ModelState& model = step_.model;
    Tensor squares;
    if (rule.needs_gradient_norm()) {
      squares = graph_.add(vector_shape(step_.segments.shape.n), DType::f32);
      ops.emplace_back(SumSquares{model.gradients, step_.segments, squares});
    }
    // Persistent, since sharing the arena would tie the update to unrelated ops.
    const Tensor factors = graph_.add_records<UpdateFactors>(1, persistent);
    ops.emplace_back(BeginUpdate{loss_totals(), squares, step_.optimizer_state, step_.train.clock,
                                 step_.records, factors, rule});
    for (const Bucket& bucket : step_.bucket_plan.buckets) {
      const Tensor segments = step_.segments.slice(std::int64_t{sizeof(Segment)} * bucket.segments.begin,
                                                   step_.segments.shape.with_rows(bucket.segments.size()));
      ops.emplace_back(
          Update{segments, factors, part_of(model.gradients, bucket.values),
                 part_of(model.weights, bucket.values), part_of(step_.first_moments, bucket.values),
                 part_of(step_.second_moments, bucket.values), part_of(narrow_weights(), bucket.values),
                 bucket.is_last() ? step_.times : Tensor{}, bucket.is_last() ? model.weights : Tensor{}});
    }
  }

  // At the size of a training pass, so that it needs no more memory and no tuning of its own.
  void add_validation() {
    const int classes = recipe_.loss == LossKind::cross_entropy ? recipe_.data.output.c
                        : recipe_.loss == LossKind::bce         ? 2
                                                                : 0;
    step_.tallies = graph_.add(vector_shape(Tally::per_class + 2 * classes), DType::f64, persistent);
    const int samples = recipe_.val_slice.size();
    if (samples == 0) return;
    const int rows = pass_rows(0);
    Pass pass =
        load_and_forward(step_.val, {.samples = samples, .batch_size = samples, .end = samples}, rows, false);
    if (recipe_.trains) {
      const Tensor totals = graph_.add(vector_shape(2), DType::f32);
      pass.ops.emplace_back(loss_of(pass, totals, {}));
      pass.ops.emplace_back(Tally{pass.forward.output, pass.batch.targets, pass.batch.present, totals,
                                  step_.tallies, recipe_.loss});
    }
    step_.val_output = graph_.add(pass.forward.output.shape, DType::f32, persistent);
    pass.ops.emplace_back(Convert{pass.forward.output, step_.val_output});
    pass.ops.emplace_back(AdvanceRows{step_.val.clock, rows});
    step_.validate = graph_.add_program(std::move(pass.ops));
    step_.validation_batches = ceil_div(samples, rows);
  }

  const Recipe& recipe_;
  StepGraph& step_;
  Graph& graph_;
  Tensor earlier_gradients_;  // the sum over a step's earlier passes
};

}  // namespace

Sampling training_sampling(const Recipe& recipe) {
  return {recipe.seed,
          recipe.data.train_samples,
          recipe.batch_size,
          recipe.batch_slice.begin,
          recipe.batch_slice.end,
          recipe.shuffle,
          recipe.augmentation};
}

StepGraph build_step_graph(const Recipe& recipe) {
  StepGraph step(recipe.compute_type);
  StepBuilder(recipe, step).build();
  return step;
}

}  // namespace gputrain::nn
