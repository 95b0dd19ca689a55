// A worker's access to the data set. It supplies the trainer with samples, and compares the outputs with the
// targets.
#pragma once

#include "nn/core/thread_pool.hpp"
#include "runtime/data/sample_source.hpp"
#include "runtime/worker/load_failures.hpp"
#include "runtime/worker/worker_status.hpp"

namespace gputrain {

// Both are over all ranks.
struct ValidationSums {
  nn::LossSum loss;
  Scores scores;
};

class Samples {
 public:
  Samples(const WorkerJob& job, SharedMemory memory, WorkerStatus& status);

  // This object must outlive the trainer.
  nn::TrainingData for_trainer();

  // A sample that cannot be read is recorded here, and is loaded as zeros with an ignored label.
  LoadFailures& failures() { return failures_; }

  // These run the trainer on its part of the validation set, and all ranks must call the first two together.
  // `validate` is the quick one, for use during training. They end early if too many samples cannot be read,
  // or if they are slow and a stop is requested.
  ValidationSums validate(nn::Trainer& trainer, const Group& group) { return score(trainer, group, nullptr); }
  EvalStats evaluate(nn::Trainer& trainer, const nn::Objective& objective, const Group& group);
  nn::LossSum compute_outputs(nn::Trainer& trainer, const nn::Trainer::OnOutputs& on_outputs);
  // Returns whether the latest of them ended early.
  bool was_cut_short() const { return was_cut_short_; }

 private:
  using OnSample = std::function<void(int sample, std::span<const float> output, const std::byte* target)>;
  ValidationSums score(nn::Trainer& trainer, const Group& group, const OnSample& on_sample);
  // Loads a sample's target, and its input unless `input` is null.
  void load(std::int64_t step, int sample, std::optional<nn::RandomKey> key, std::byte* input,
            std::byte* target);

  const WorkerJob& job_;
  SharedMemory memory_;
  std::unique_ptr<SampleSource> source_;
  WorkerStatus& status_;
  LoadFailures failures_;
  bool was_cut_short_ = false;
  std::optional<nn::ThreadPool> loaders_;
};

}  // namespace gputrain
