// Compiles a recipe into the programs of a training step and of a validation.
#include <map>
#include <tuple>

#include "nn/graph/layer_ops.hpp"
#include "nn/graph/mixing.hpp"
#include "nn/graph/step_ops.hpp"
#include "nn/passes/differentiate.hpp"
#include "nn/passes/fetch.hpp"
#include "nn/passes/join_pointwise.hpp"
#include "nn/passes/pad_channels.hpp"
#include "nn/passes/recompute.hpp"
#include "nn/step/chunked_head.hpp"
#include "nn/step/pages.hpp"
#include "nn/step/step_graph.hpp"
#include "nn/step/update_builder.hpp"

namespace gputrain::nn {
namespace {

constexpr Lifetime persistent = Lifetime::persistent;
constexpr std::size_t ring_slots = 4;

class StepBuilder {
 public:
  StepBuilder(const Recipe& recipe, StepGraph& step) : recipe_(recipe), step_(step), graph_(step.graph) {}

  void build() {
    add_data();
    step_.optimizer_state = graph_.add_records<OptimizerState>(1, persistent);
    if (recipe_.trains) add_training();
    is_hosted() ? add_inference() : add_validation();
    finish_pages(graph_, step_.store.parameters, recipe_, step_.averages);
    if (!validation_.empty() && graph_.has_divided_pages())
      step_.serve_validation = graph_.add_program(only_fetches_of(graph_, validation_));
  }

 private:
  struct Pass {
    Program ops;
    LoadBatch batch;
    Forward forward;
    Program head;  // If this has ops, `forward` ends before them, and they run in chunks with the loss.
    std::vector<Tensor> begun_gradients;
    std::optional<ParameterStore> averages;  // Present if the pass reads the moving averages.
  };

  // Passes that are alike share a program, so a few serve any number of them.
  void add_training() {
    step_.times = graph_.add_records<StepTimes>(1, persistent);
    Program last_pass = forward_and_backward(recipe_.passes - 1);
    UpdateBuilder update(recipe_, step_);
    std::map<std::tuple<int, int, bool>, int> programs;
    for (int pass = 0; pass + 1 < recipe_.passes; ++pass) {
      const auto [entry, is_new] =
          programs.try_emplace({pass_rows(pass), rows_to_normalize(pass), pass == 0});
      if (is_new) {
        Program ops = forward_and_backward(pass);
        if (pass == 0) update.insert_gather(ops);
        update.insert_page_sums(ops, pass == 0);
        update.append_statistics_sum(ops);
        ops.emplace_back(AdvanceRows{step_.train.cursor, pass_rows(pass)});
        entry->second = graph_.add_program(std::move(ops));
      }
      step_.passes.push_back(entry->second);
    }
    if (recipe_.passes == 1) update.insert_gather(last_pass);
    update.insert_exchange(last_pass);
    update.append_update(last_pass);
    step_.passes.push_back(graph_.add_program(std::move(last_pass)));
    if (is_hosted() && recipe_.passes == 1) add_host_loss_step(update);
  }

  bool is_hosted() const { return recipe_.data.mode == DataMode::hosted; }

  int pass_rows(int pass) const {
    return split_evenly(recipe_.batch_slice.size(), recipe_.passes, pass).size();
  }

  // Returns the rows of all ranks in a pass if their batch norms are synchronised, and otherwise zero.
  int rows_to_normalize(int pass) const {
    if (!recipe_.ranks.syncs_batch_norm || recipe_.ranks.count() == 1) return 0;
    int rows = 0;
    for (const int batch : recipe_.ranks.batches) rows += split_evenly(batch, recipe_.passes, pass).size();
    return rows;
  }

  // Ranks that synchronise their batch norms must pad the same tensors, whatever their own numbers of rows.
  std::int64_t size_worth_padding(int rows, int rows_of_all_ranks) const {
    if (rows_of_all_ranks == 0) return min_size_to_pad;
    return rows * ceil_div<std::int64_t>(min_size_to_pad * recipe_.ranks.count(), rows_of_all_ranks);
  }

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
      if (data.mode == DataMode::streamed && samples > 0) {
        while (result.ring.size() < ring_slots)
          result.ring.push_back(add_samples(batch_rows, Lifetime::host_visible));
        result.staging = add_samples(batch_rows, persistent);
      }
      if (is_hosted() && samples > 0) add_nchw_batch(result);
      return result;
    };
    // Mixing needs one row beyond this rank's. A host passes none, so its last row mixes with its first.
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

  // A validation batch has the rows of the first pass.
  Pass load_and_forward(const SampleBuffers& samples, Sampling sampling, int index, bool training,
                        bool is_for_host = false) {
    const DataLayout& data = recipe_.data;
    const int rows = pass_rows(index);
    const int rows_of_all_ranks = training ? rows_to_normalize(index) : 0;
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
    if (!training && !step_.averages.empty()) pass.averages = store_of_averages();
    ParameterStore& store = pass.averages ? *pass.averages : step_.store;
    pass.forward = trace(graph_, store, recipe_.model, pass.batch.inputs,
                         {training, share, batch.keys, data.output, true, data.end_token,
                          training && recipe_.fp8, rows_of_all_ranks, data.expected_documents(rows)});
    if (data.has_tokens() && !is_for_host && recipe_.chunks_head)
      pass.head = split_off_head(graph_, pass.forward);
    if (recipe_.is_for_gpu) {
      join_pointwise(pass.forward);
      pad_channels(graph_, store.parameters, pass.forward, size_worth_padding(rows, rows_of_all_ranks));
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
        static_cast<float>(recipe_.objective.targets == TargetKind::classes ? batch.pixels() : batch.size());
    // Validation on tokens uses no smoothing and no factor, since perplexity needs the plain cross-entropy.
    const bool scores_tokens = recipe_.data.has_tokens() && !doutput;
    return {pass.forward.output,
            pass.batch.targets,
            pass.batch.row_mask,
            step_.class_weights,
            step_.optimizer_state,
            totals,
            doutput,
            recipe_.objective.name,
            scores_tokens ? 0 : recipe_.label_smoothing,
            scores_tokens ? 1 : 1 / terms};
  }

  // Frozen parameters become pages only later.
  bool reads_trainable(const Program& ops) const {
    return std::ranges::any_of(ops, [&](const Op& op) {
      return std::ranges::any_of(op.access().reads, [&](const Tensor& read) {
        return read && (read.buffer == step_.store.weights.buffer ||
                        read.buffer == step_.store.half_weights.buffer || graph_.is_paged(read));
      });
    });
  }

  void append_loss(Pass& pass, const Tensor& totals, const Tensor& doutput) {
    const Loss loss = loss_of(pass, totals, doutput);
    if (pass.head.empty()) return recipe_.objective.append_ops(loss, recipe_.batch_size, graph_, pass.ops);
    const ParameterStore& store = pass.averages ? *pass.averages : step_.store;
    const ChunkedHead head =
        chunk_head(graph_, store, pass.head, loss, {recipe_.is_for_gpu, reads_trainable(pass.forward.ops)});
    const bool adds_to_earlier_pass = !pass.begun_gradients.empty();
    for (const Tensor& gradient : head.gradients) {
      if (!adds_to_earlier_pass || graph_.is_paged(gradient)) pass.ops.emplace_back(Clear{gradient});
      pass.begun_gradients.push_back(gradient);
    }
    append(pass.ops, head.ops);
  }

  void append_backward(Pass& pass, const Tensor& doutput) {
    const Parameters& parameters = step_.store.parameters;
    if (count_trainable(parameters) == 0)
      throw ModelError("", "the model has nothing to learn\nadd a conv or linear layer that is not frozen");
    append(pass.ops, Backward(graph_, parameters, pass.forward.ops, pass.forward.output, doutput, {},
                              pass.begun_gradients)
                         .ops());
  }

  Program forward_and_backward(int index) {
    Pass pass = load_and_forward(step_.train, training_sampling(recipe_), index, true);
    if (index > 0) pass.begun_gradients = {step_.store.gradients};
    const Tensor doutput = graph_.add_like(pass.forward.output);
    if (recipe_.savings.recompute) pass.ops.emplace_back(Recompute{});
    append_loss(pass, step_.loss_totals(), doutput);
    // The first pass and the last each have exchanges that the others lack.
    if (recipe_.savings.uses_pages())
      pass.ops.emplace_back(Refetch{(index == 0 ? 1 : 0) + (index + 1 == recipe_.passes ? 2 : 0)});
    append_backward(pass, doutput);
    return pass.ops;
  }

  // A host takes a sequence with its channels last. Flattening it keeps it from being transposed to NCHW.
  Tensor for_host(const Tensor& tensor) const {
    return recipe_.data.has_tokens() ? tensor.reshaped(tensor.shape.flattened()) : tensor;
  }

  Tensor export_output(Pass& pass) {
    const Tensor output = for_host(pass.forward.output);
    const Tensor nchw = graph_.add(output.shape, DType::f32, persistent);
    pass.ops.emplace_back(ExportOutput{output, step_.target_normalization, nchw});
    return nchw;
  }

  void add_host_loss_step(UpdateBuilder& update) {
    const int rows = pass_rows(0);
    Pass pass = load_and_forward(step_.train, training_sampling(recipe_), 0, true, true);
    if (recipe_.savings.recompute) pass.ops.emplace_back(Recompute{});
    const Tensor output = export_output(pass);
    const Tensor gradient = graph_.add(output.shape, DType::f32, persistent);
    const Tensor doutput = graph_.add_like(pass.forward.output);
    pass.ops.emplace_back(Pause{});
    pass.ops.emplace_back(ImportGradient{gradient, step_.target_normalization, step_.optimizer_state,
                                         step_.loss_totals(), for_host(doutput),
                                         static_cast<float>(rows) / static_cast<float>(recipe_.batch_size)});
    if (recipe_.savings.uses_pages()) pass.ops.emplace_back(Refetch{-1});
    append_backward(pass, doutput);
    update.insert_exchange(pass.ops);
    pass.ops.emplace_back(Pause{});
    update.append_update(pass.ops);
    step_.host_loss_step = {graph_.add_program(std::move(pass.ops)), output, gradient};
  }

  void add_inference() {
    const int rows = pass_rows(0);
    Pass pass =
        load_and_forward(step_.val, {.samples = rows, .batch_size = rows, .end = rows}, 0, false, true);
    step_.val_output = export_output(pass);
    step_.val.staging.inputs = graph_.add(step_.val.nchw.inputs.shape, recipe_.data.input_type, persistent);
    step_.validate = graph_.add_program(std::move(pass.ops));
  }

  // A validation batch has the size of a training pass, so that it needs no more memory and no tuning of its
  // own.
  void add_validation() {
    const int samples = recipe_.val_slice.size();
    // A model that only computes outputs has no other program that would declare its parameters.
    if (recipe_.data.val_samples == 0 && recipe_.trains) return;
    const int rows = pass_rows(0);
    Pass pass =
        load_and_forward(step_.val, {.samples = samples, .batch_size = samples, .end = samples}, 0, false);
    validation_ = pass.ops;
    append(validation_, pass.head);
    if (samples == 0) return;
    if (recipe_.trains || recipe_.data.has_tokens() ||
        (recipe_.has_targets && recipe_.objective.is_device_only)) {
      step_.val_totals = graph_.add(vector_shape(2), DType::f32, Lifetime::host_visible);
      append_loss(pass, step_.val_totals, {});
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
  Program validation_;  // The model's ops in a validation, even if this rank has no samples.
};

}  // namespace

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
