#include "nn/step/hosted_trainer.hpp"

#include <array>

namespace gputrain::nn {
namespace {

Tensor rows_of(const Tensor& tensor, int first, int count) {
  return tensor.slice(first * tensor.shape.sample_size(), tensor.shape.with_rows(count));
}

}  // namespace

// Fills a short batch by repeating its rows, which keeps a batch norm's statistics close to the true ones.
void HostedTrainer::stage_training_inputs(const void* inputs, int rows) {
  const Tensor& batch = step_.train.nchw.inputs;
  for (int first = 0; rows > 0 && first < batch.shape.n; first += rows)
    backend_->write(rows_of(batch, first, std::min(rows, batch.shape.n - first)), inputs);
  if (step_.train.to_nhwc) backend_->run(*step_.train.to_nhwc);
}

StepRecord HostedTrainer::step(const void* inputs, const void* targets, int rows) {
  const Tensor& all = step_.train.nchw.targets;
  if (rows > 0) backend_->write(rows_of(all, 0, rows), targets);
  if (const Tensor rest = rows_of(all, rows, all.shape.n - rows); rest.size() > 0)
    all.type == DType::i32 ? backend_->write(rest, std::vector(rest.size(), ignored_label).data())
                           : backend_->write(rest, std::vector(rest.size(), NAN).data());
  stage_training_inputs(inputs, rows);
  start_step();
  return record(finish() - 1);
}

void HostedTrainer::forward(const void* inputs, int rows) {
  stage_training_inputs(inputs, rows);
  backend_->run(step_.host_loss_step.value().program);
  backend_->finish();
}

void HostedTrainer::backward(const void* gradient) {
  backend_->write(step_.host_loss_step.value().gradient, gradient);
  backend_->resume();
  backend_->finish();
}

void HostedTrainer::update() {
  backend_->resume();
  ++started_;
  finish();
}

const float* HostedTrainer::output() const {
  return static_cast<const float*>(backend_->address(step_.host_loss_step.value().output));
}

std::vector<float> HostedTrainer::read_output() {
  return backend_->read_as<float>(step_.host_loss_step.value().output);
}

// A batch travels to the device while the one before it is computed.
void HostedTrainer::infer(const std::byte* inputs, std::int64_t rows, float* output) {
  const SampleBuffers& val = step_.val;
  const auto count_from = [&](std::int64_t first) {
    return static_cast<int>(std::min<std::int64_t>(rows_at_once(), rows - first));
  };
  const auto upload = [&](std::int64_t first) {
    if (first >= rows) return;
    backend_->start_uploads(
        std::array{Upload{inputs + first * rows_of(val.nchw.inputs, 0, 1).bytes(), val.staging.inputs,
                          rows_of(val.nchw.inputs, 0, count_from(first))}});
  };
  upload(0);
  for (std::int64_t first = 0; first < rows; first += rows_at_once()) {
    if (val.to_nhwc) backend_->run(*val.to_nhwc);
    backend_->run(step_.validate.value());
    upload(first + rows_at_once());
    backend_->read(rows_of(step_.val_output, 0, count_from(first)),
                   output + first * step_.val_output.shape.sample_size());
  }
}

}  // namespace gputrain::nn
