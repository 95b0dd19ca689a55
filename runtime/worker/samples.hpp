// A worker's access to the data set. It supplies the trainer with samples, and compares the outputs with the
// targets.
#pragma once

#include "nn/core/thread_pool.hpp"
#include "runtime/data/sample_source.hpp"
#include "runtime/worker/worker_status.hpp"

namespace gputrain {

// One rank's part of a validation. The parts of all ranks add up.
struct ValidationSums {
  nn::LossSum loss;
  std::vector<ClassScore> classes;
};

class Samples {
 public:
  Samples(const WorkerJob& job, SharedMemory memory, WorkerStatus& status);

  // This object must outlive the trainer.
  nn::TrainingData for_trainer();

  // Both run the trainer on its part of the validation set. `validate` is the quick one, for use during
  // training.
  ValidationSums validate(nn::Trainer& trainer, nn::LossKind loss) const;
  EvalStats evaluate(nn::Trainer& trainer, nn::LossKind loss) const;

 private:
  using OnSample = std::function<void(int sample, std::span<const float> output, const std::byte* target)>;
  nn::LossSum for_each_output(nn::Trainer& trainer, const OnSample& on_sample) const;

  const WorkerJob& job_;
  SharedMemory memory_;
  std::unique_ptr<SampleSource> source_;
  WorkerStatus& status_;
  std::optional<nn::ThreadPool> loaders_;
};

}  // namespace gputrain
