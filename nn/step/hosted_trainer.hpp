// A Trainer whose caller passes in each batch, in NCHW order, from host or device memory.
#pragma once

#include "nn/step/trainer.hpp"

namespace gputrain::nn {

// The recipe must have DataMode::hosted. Every call waits until the device has finished.
class HostedTrainer : public Trainer {
 public:
  using Trainer::Trainer;

  std::int64_t steps() const { return started_; }

  // `rows` may be fewer than the recipe's. The rest then repeat those inputs, and have ignored targets.
  StepRecord step(const void* inputs, const void* targets, int rows);

  // These three make up a step with the caller's own loss. They must be called in this order with nothing
  // else in between, and need a recipe of one pass.
  void forward(const void* inputs, int rows);
  void backward(const void* gradient);
  void update();
  // These return the output of the last `forward`: its address in the back end's memory, and a copy.
  const float* output() const;
  std::vector<float> read_output();

  // `infer` computes outputs as a validation does, in batches of rows_at_once().
  int rows_at_once() const { return step_.val.stored.inputs.shape.n; }
  void infer(const std::byte* inputs, std::int64_t rows, float* output);

 private:
  void stage_training_inputs(const void* inputs, int rows);
};

}  // namespace gputrain::nn
