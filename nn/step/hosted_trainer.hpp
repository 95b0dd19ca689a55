// A Trainer on batches that its caller brings, in PyTorch's order, from host or device memory.
#pragma once

#include "nn/step/trainer.hpp"

namespace gputrain::nn {

// For a recipe with DataMode::hosted. Every call has ended when it returns.
class HostedTrainer : public Trainer {
 public:
  using Trainer::Trainer;

  std::int64_t steps() const { return started_; }

  StepRecord step(const void* inputs, const void* targets);

  // The parts of a step with the caller's loss, in this order and with nothing else run between them. They
  // need a recipe of one pass.
  void forward(const void* inputs);
  void backward(const void* gradient);
  void update();
  // Of the last `forward`: where it lies in the back end's memory, and a copy.
  const float* output() const;
  std::vector<float> read_output();

  // As in validation, for up to `rows_at_once`.
  int rows_at_once() const { return step_.val.inputs.shape.n; }
  void infer(const void* inputs, int rows, void* output);

 private:
  void stage(const StoredSamples& samples, const void* inputs, int rows);
};

}  // namespace gputrain::nn
