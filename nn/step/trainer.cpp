#include "nn/step/trainer.hpp"

#include <utility>

#include "nn/step/step_graph.hpp"

namespace gputrain::nn {

namespace {

// Returns a parameter's part of a buffer that is laid out like the flat buffer of its value.
Tensor part_for(const Parameter& parameter, const Tensor& flat) {
  return flat.slice(parameter.value.offset, parameter.shape);
}

}  // namespace

Trainer::Trainer(const Recipe& recipe, const TrainingData& data, const BackendFactory& make_backend)
    : step_(build_step_graph(recipe)),
      backend_(make_backend(step_.graph)),
      scales_loss_(recipe.compute_type == DType::f16),
      saves_weights_(recipe.trains && recipe.saves_weights),
      val_slice_(recipe.val_slice) {
  const auto write = [this](const Tensor& tensor, const void* bytes) {
    if (tensor && tensor.size() > 0) backend_->write(tensor, bytes);
  };
  const auto own_part = [&](const Tensor& tensor, const std::byte* all) {
    return all + recipe.val_slice.begin * tensor.shape.sample_size() * size_of(tensor.type);
  };
  if (recipe.data.mode == DataMode::resident) {
    write(step_.train.stored.inputs, data.train.inputs);
    write(step_.train.stored.targets, data.train.targets);
    write(step_.val.stored.inputs, own_part(step_.val.stored.inputs, data.val.inputs));
    write(step_.val.stored.targets, own_part(step_.val.stored.targets, data.val.targets));
  }
  if (recipe.data.mode == DataMode::streamed) stream_from(data.loader, recipe);

  write(step_.input_normalization, data.input_normalization.data());
  write(step_.target_normalization, data.target_normalization.data());
  write(step_.class_weights, data.class_weights.data());
  write(step_.segments, step_.bucket_plan.segments.data());
  const OptimizerState state{.loss_scale = scales_loss_ ? OptimizerState::initial_loss_scale : 1};
  write(step_.optimizer_state, &state);
  upload_statistic_momenta();
}

void Trainer::stream_from(const BatchLoader& loader, const Recipe& recipe) {
  const auto training_rows = [sampling = training_sampling(recipe),
                              image = recipe.data.input](std::int64_t step) {
    std::vector<SampleDraw> rows;
    for (int row = 0; row < sampling.end - sampling.begin; ++row)
      rows.push_back(draw_sample(sampling, {step}, row, image));
    return rows;
  };
  const auto validation_rows = [slice = val_slice_,
                                size = step_.val.stored.inputs.shape.n](std::int64_t batch) {
    std::vector<SampleDraw> rows;
    for (std::int64_t sample = slice.begin + batch * size; sample < slice.end && std::ssize(rows) < size;
         ++sample)
      rows.push_back({static_cast<int>(sample)});
    return rows;
  };
  if (recipe.trains) train_ring_.emplace(*backend_, step_.train, loader, false, training_rows);
  if (step_.validate) val_ring_.emplace(*backend_, step_.val, loader, true, validation_rows);
}

void Trainer::upload_statistic_momenta() {
  for (const Parameter& parameter : parameters()) {
    if (!parameter.is_running()) continue;
    const std::vector momenta(parameter.shape.size(), parameter.momentum);
    backend_->write(part_for(parameter, step_.statistic_momenta), momenta.data());
  }
}

void Trainer::set_weights(const ValueSource& weights, int threads, bool keeps_base) {
  WeightUploader uploader(step_.graph, *backend_, threads);
  for (const Parameter& parameter : parameters()) {
    if (keeps_base && parameter.is_base) continue;
    const bool keeps_unrounded = saves_weights_ && !parameter.is_base && !can_read_back(parameter);
    if (keeps_unrounded) {
      uploader.finish();
      unrounded_weights_[parameter.name] = keep_unrounded(parameter, weights);
    }
    const std::vector averages{step_.averaged(parameter.value), step_.averaged(parameter.half)};
    uploader.add(parameter, keeps_unrounded ? unrounded_weights_[parameter.name] : weights,
                 averages[0] != parameter.value ? averages : std::vector<Tensor>());
  }
  uploader.finish();
}

void Trainer::set_moments(const Tensor& moments, const ValueSource& source) {
  if (!moments || !source) return;
  for (const Parameter& parameter : parameters()) {
    if (!parameter.is_trainable()) continue;
    for_each_block(parameter, source, [&](std::int64_t first, std::span<const float> values) {
      for (const Piece& piece :
           step_.pieces_of_moments(moments, block_of(parameter.value, first, values.size()))) {
        if (piece.stored) backend_->write(piece.stored, &values[piece.first]);
      }
    });
  }
}

void Trainer::gather_weights() {
  if (!step_.gather || std::exchange(started_at_last_gather_, started_) == started_) return;
  backend_->run(*step_.gather);
  backend_->finish();
}

Snapshot Trainer::view(const SendToFirstRank& send) {
  OptimizerState optimizer = backend_->read_as<OptimizerState>(step_.optimizer_state).front();
  if (!scales_loss_) optimizer.loss_scale = 0;
  // `locate` takes a block of a parameter's `value`.
  const auto source = [&](bool exists, auto locate) -> ValueSource {
    if (!exists) return nullptr;
    return [this, send, locate](const Parameter& parameter, std::int64_t first, std::span<float> values) {
      if (!can_read_back(parameter)) return unrounded_weights_.at(parameter.name)(parameter, first, values);
      for (const Piece& piece : locate(block_of(parameter.value, first, values.size()))) {
        if (piece.stored) backend_->read(piece.stored, &values[piece.first]);
        if (piece.owner != 0) send(piece.owner, values.subspan(piece.first, piece.size));
      }
    };
  };
  const auto of_moments = [&](const Tensor& moments) {
    return source(static_cast<bool>(moments),
                  std::bind_front(&StepGraph::pieces_of_moments, &step_, moments));
  };
  return {started_,
          optimizer,
          source(true, [this](const Tensor& block) { return step_.graph.pieces_of(step_.averaged(block)); }),
          of_moments(step_.first_moments),
          of_moments(step_.second_moments),
          source(!step_.averages.empty(), std::bind_front(&Graph::pieces_of, &step_.graph))};
}

ValueSource Trainer::copy_weights(const ValueSource& weights) const {
  HostValues copy;
  for (const Parameter& parameter : without_base(parameters())) {
    if (can_read_back(parameter)) copy.add(parameter, weights);
  }
  return [copy, unrounded = unrounded_weights_](const Parameter& parameter, std::int64_t first,
                                                std::span<float> values) {
    copy.contains(parameter) ? copy(parameter, first, values)
                             : unrounded.at(parameter.name)(parameter, first, values);
  };
}

void Trainer::restore(const Snapshot& snapshot) {
  set_weights(snapshot.weights, snapshot.threads);
  WeightUploader uploader(step_.graph, *backend_, snapshot.threads);
  for (const Parameter& parameter : parameters()) {
    if (snapshot.unaveraged && !parameter.is_frozen) uploader.add(parameter, snapshot.unaveraged);
  }
  uploader.finish();
  set_moments(step_.first_moments, snapshot.first_moments);
  set_moments(step_.second_moments, snapshot.second_moments);
  OptimizerState state = snapshot.optimizer;
  if (state.loss_scale == 0) state.loss_scale = OptimizerState::initial_loss_scale;
  if (!scales_loss_) state = {state.updates};
  backend_->write(step_.optimizer_state, &state);
  const Cursor cursor{snapshot.step};
  backend_->write(step_.train.cursor, &cursor);
  started_ = started_at_last_wait_ = started_at_last_gather_ = snapshot.step;
}

void Trainer::set_lr_factor(double factor) {
  OptimizerState state = backend_->read_as<OptimizerState>(step_.optimizer_state).front();
  state.lr_factor = factor;
  backend_->write(step_.optimizer_state, &state);
}

void Trainer::start_step() {
  if (train_ring_) train_ring_->stage(started_);
  for (const int program : step_.passes) backend_->run(program);
  ++started_;
}

std::int64_t Trainer::catch_up() {
  backend_->catch_up();
  return std::exchange(started_at_last_wait_, started_);
}

std::int64_t Trainer::finish() {
  backend_->finish();
  return started_at_last_wait_ = started_;
}

StepRecord Trainer::record(std::int64_t step) const {
  return static_cast<const StepRecord*>(backend_->address(step_.records))[step % StepRecord::ring_size];
}

std::int64_t Trainer::updates() {
  return backend_->read_as<OptimizerState>(step_.optimizer_state).front().updates;
}

StepTimes Trainer::take_times() {
  const StepTimes times = backend_->read_as<StepTimes>(step_.times).front();
  const StepTimes zeros;
  backend_->write(step_.times, &zeros);
  return times;
}

std::int64_t Trainer::ops_per_step() const {
  std::int64_t ops = 0;
  for (const int program : step_.passes) ops += std::ssize(step_.graph.programs[program]);
  return ops;
}

LossSum Trainer::validate(const OnOutputs& on_outputs, const std::function<bool()>& should_stop,
                          const OnAnyRank& on_any_rank) {
  gather_weights();
  const Cursor start;
  backend_->write(step_.val.cursor, &start);
  LossSum sum;
  int first = val_slice_.begin;
  std::vector<float> outputs;
  const auto pass_on_outputs = [&] {
    if (!outputs.empty()) on_outputs(first, outputs);
  };
  for (int batch = 0; batch < step_.validation_batches && !(should_stop && should_stop()); ++batch) {
    if (step_.serve_validation) on_any_rank(true);
    if (val_ring_ && batch == 0) val_ring_->stage(0);
    backend_->run(*step_.validate);
    // While the device computes a batch, the host deals with the one before it and the one after it.
    pass_on_outputs();
    if (val_ring_ && batch + 1 < step_.validation_batches) val_ring_->stage(batch + 1);
    if (on_outputs) {
      const Shape& shape = step_.val_output.shape;
      first = val_slice_.begin + batch * shape.n;
      const Tensor valid =
          step_.val_output.slice(0, shape.with_rows(std::min(shape.n, val_slice_.end - first)));
      outputs.resize(valid.size());
      backend_->read(valid, outputs.data());
    }
    backend_->finish();
    if (const auto* totals = static_cast<const LossTotals*>(backend_->address(step_.val_totals)))
      sum = sum + LossSum{totals->loss, totals->weight};
  }
  pass_on_outputs();
  while (step_.serve_validation && on_any_rank(false)) {
    backend_->run(*step_.serve_validation);
    backend_->finish();
  }
  return sum;
}

}  // namespace gputrain::nn
