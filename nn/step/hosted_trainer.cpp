#include "nn/step/hosted_trainer.hpp"

namespace gputrain::nn {
namespace {

Tensor first_rows(const Tensor& tensor, int rows) { return tensor.slice(0, tensor.shape.with_rows(rows)); }

}  // namespace

void HostedTrainer::stage(const SampleBuffers& samples, const void* inputs, int rows) {
  backend_->write(first_rows(samples.nchw.inputs, rows), inputs);
  if (samples.to_nhwc) backend_->run(*samples.to_nhwc);
}

StepRecord HostedTrainer::step(const void* inputs, const void* targets) {
  backend_->write(step_.train.nchw.targets, targets);
  stage(step_.train, inputs, step_.train.stored.inputs.shape.n);
  start_step();
  return record(finish() - 1);
}

void HostedTrainer::forward(const void* inputs) {
  stage(step_.train, inputs, step_.train.stored.inputs.shape.n);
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
  backend_->read(first_rows(step_.val_output, rows), output);
}

}  // namespace gputrain::nn
