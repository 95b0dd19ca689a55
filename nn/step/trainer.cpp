#include "nn/step/trainer.hpp"

#include <utility>

namespace gputrain::nn {

double Tallies::loss() const {
  return values[Tally::weight] == 0 ? 0 : values[Tally::loss] / values[Tally::weight];
}

std::int64_t Tallies::samples() const { return static_cast<std::int64_t>(values[Tally::samples]); }

std::optional<double> Tallies::accuracy() const {
  double seen = 0;
  double found = 0;
  for (std::size_t i = Tally::per_class; i < values.size(); i += 2) {
    seen += values[i];
    found += values[i + 1];
  }
  return seen > 0 ? std::optional(found / seen) : std::nullopt;
}

std::optional<double> Tallies::balanced_accuracy() const {
  double recalls = 0;
  int classes = 0;
  for (std::size_t i = Tally::per_class; i < values.size(); i += 2) {
    if (values[i] == 0) continue;
    recalls += values[i + 1] / values[i];
    ++classes;
  }
  return classes > 0 ? std::optional(recalls / classes) : std::nullopt;
}

Trainer::Trainer(const Recipe& recipe, const TrainingData& data, const BackendFactory& make_backend)
    : step_(build_step_graph(recipe)),
      backend_(make_backend(step_.graph)),
      scales_loss_(recipe.compute_type == DType::f16),
      val_slice_(recipe.val_slice) {
  const auto upload = [this](const Tensor& tensor, const void* bytes) {
    if (tensor && tensor.size() > 0) backend_->write(tensor, bytes);
  };
  const auto own_part = [&](const Tensor& tensor, const std::byte* all) {
    return all + recipe.val_slice.begin * tensor.shape.sample_size() * size_of(tensor.type);
  };
  if (recipe.data.mode == DataMode::resident) {
    upload(step_.train.inputs, data.train.inputs);
    upload(step_.train.targets, data.train.targets);
    upload(step_.val.inputs, own_part(step_.val.inputs, data.val.inputs));
    upload(step_.val.targets, own_part(step_.val.targets, data.val.targets));
  }
  if (recipe.data.mode == DataMode::streamed) stream_from(data.feed, recipe);

  upload(step_.input_normalization, data.input_normalization.data());
  upload(step_.target_normalization, data.target_normalization.data());
  upload(step_.class_weights, data.class_weights.data());
  upload(step_.segments, step_.bucket_plan.segments.data());
  const OptimizerState state{.loss_scale = scales_loss_ ? OptimizerState::initial_loss_scale : 1};
  upload(step_.optimizer_state, &state);
}

void Trainer::stream_from(const Feed& feed, const Recipe& recipe) {
  const auto training_rows = [sampling = training_sampling(recipe),
                              image = recipe.data.input](std::int64_t step) {
    std::vector<Draw> rows;
    for (int row = 0; row < sampling.end - sampling.begin; ++row)
      rows.push_back(draw(sampling, {step}, row, image));
    return rows;
  };
  const auto validation_rows = [slice = val_slice_, size = step_.val.inputs.shape.n](std::int64_t batch) {
    std::vector<Draw> rows;
    for (std::int64_t sample = slice.begin + batch * size; sample < slice.end && std::ssize(rows) < size;
         ++sample)
      rows.push_back({static_cast<int>(sample)});
    return rows;
  };
  if (recipe.trains) train_ring_.emplace(*backend_, step_.train, feed, false, training_rows);
  if (step_.validate) val_ring_.emplace(*backend_, step_.val, feed, true, validation_rows);
}

void Trainer::set_weights(std::span<const float> flat) {
  if (std::ssize(flat) != parameters().size) throw std::invalid_argument("these weights are another model's");
  backend_->write(step_.model.weights, flat.data());
  if (step_.narrow_weights) backend_->run(*step_.narrow_weights);
}

std::vector<float> Trainer::weights() { return backend_->read_as<float>(step_.model.weights); }

Snapshot Trainer::snapshot() {
  const auto moments = [this](const Tensor& flat) {
    return flat ? backend_->read_as<float>(flat) : std::vector<float>();
  };
  Snapshot taken{started_, weights(), moments(step_.first_moments), moments(step_.second_moments),
                 backend_->read_as<OptimizerState>(step_.optimizer_state).front()};
  if (!scales_loss_) taken.optimizer.loss_scale = 0;
  return taken;
}

void Trainer::restore(const Snapshot& snapshot) {
  set_weights(snapshot.weights);
  const auto set_moments = [this](const Tensor& flat, std::vector<float> values) {
    values.resize(flat.size());
    if (flat) backend_->write(flat, values.data());
  };
  if (snapshot.step > 0) {
    set_moments(step_.first_moments, snapshot.first_moments);
    set_moments(step_.second_moments, snapshot.second_moments);
  }
  OptimizerState state = snapshot.optimizer;
  if (state.loss_scale == 0) state.loss_scale = OptimizerState::initial_loss_scale;
  if (!scales_loss_) state = {state.updates};
  backend_->write(step_.optimizer_state, &state);
  const Clock clock{snapshot.step};
  backend_->write(step_.train.clock, &clock);
  started_ = started_at_last_wait_ = snapshot.step;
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

Tallies Trainer::validate(const OnOutputs& on_outputs) {
  const Clock start;
  const std::vector<double> zeros(step_.tallies.size());
  backend_->write(step_.val.clock, &start);
  backend_->write(step_.tallies, zeros.data());
  for (int batch = 0; batch < step_.validation_batches; ++batch) {
    if (val_ring_) val_ring_->stage(batch);
    backend_->run(*step_.validate);
    if (batch % 8 == 7) backend_->catch_up();  // so that a long validation shows progress
    if (!on_outputs) continue;
    const Shape& shape = step_.val_output.shape;
    const int first = val_slice_.begin + batch * shape.n;
    on_outputs(first, backend_->read_as<float>(step_.val_output.slice(
                          0, shape.with_rows(std::min(shape.n, val_slice_.end - first)))));
  }
  return {backend_->read_as<double>(step_.tallies)};
}

}  // namespace gputrain::nn
