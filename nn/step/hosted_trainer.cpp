#include "nn/step/hosted_trainer.hpp"

namespace gputrain::nn {
namespace {

Tensor rows_of(const Tensor& tensor, int first, int count) {
  return tensor.slice(first * tensor.shape.sample_size(), tensor.shape.with_rows(count));
}

}  // namespace

void HostedTrainer::stage(const SampleBuffers& samples, const void* inputs, int rows) {
  if (rows > 0) backend_->write(rows_of(samples.nchw.inputs, 0, rows), inputs);
  if (samples.to_nhwc) backend_->run(*samples.to_nhwc);
}

// Fills a short batch by repeating its rows, which keeps a batch norm's statistics close to the true ones.
void HostedTrainer::stage_training_inputs(const void* inputs, int rows) {
  const Tensor& batch = step_.train.nchw.inputs;
  for (int first = rows; rows > 0 && first < batch.shape.n; first += rows)
    backend_->write(rows_of(batch, first, std::min(rows, batch.shape.n - first)), inputs);
  stage(step_.train, inputs, rows);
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

void HostedTrainer::infer(const void* inputs, int rows, void* output) {
  stage(step_.val, inputs, rows);
  backend_->run(step_.validate.value());
  backend_->read(rows_of(step_.val_output, 0, rows), output);
}

}  // namespace gputrain::nn
