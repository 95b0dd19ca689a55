// A worker's access to the data set. It supplies the trainer with samples, and compares the outputs with the
// targets.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "nn/core/thread_pool.hpp"
#include "runtime/data/sample_source.hpp"
#include "runtime/worker/device.hpp"

namespace gputrain {

// Collects the samples that a rank's loading threads could not read, and lets all ranks agree on what
// follows: they skip them, or they stop before the step that has one.
class LoadFailures {
 public:
  // Failures are kept by training step, since batches are loaded ahead. Those of a validation are kept under
  // this step number.
  static constexpr std::int64_t validation = -1;

  explicit LoadFailures(const DataDescription& data) : data_(data) {}

  // Any thread may call these three.
  void record(std::int64_t step, int sample, const std::string& error);
  bool has_failed(std::int64_t step, int sample);
  // Returns whether this rank's failures are already too many.
  bool are_too_many(std::int64_t step);

  // Joins the failures of all ranks, which must all call this. If they can be skipped, it passes a note on
  // each new one to `on_note`. Otherwise it returns the error that stops the run. Every rank gets the same
  // answer.
  std::optional<std::string> settle(std::int64_t step, const Group& group,
                                    const std::function<void(const std::string&)>& on_note);

 private:
  using Errors = std::map<int, std::string>;  // By sample.

  // Leaves out the samples that have been skipped before.
  Errors only_new(Errors errors) const;

  const DataDescription& data_;
  std::mutex mutex_;
  std::map<std::int64_t, Errors> pending_;
  std::set<int> skipped_;
};

// A validation's loss and scores, summed over all ranks.
struct ValidationSums {
  nn::LossSum loss;
  Scores scores;
};

class Samples {
 public:
  using OnSample = std::function<void(int sample, std::span<const float> output, const std::byte* target)>;

  Samples(const WorkerJob& job, SharedMemory memory, WorkerStatus& status);

  // This object must outlive the trainer.
  nn::TrainingData for_trainer();

  // A sample that cannot be read is recorded here, and is loaded as zeros with an ignored label.
  LoadFailures& failures() { return failures_; }

  // These run the trainer on its part of the validation set, and all ranks must call the first two together.
  // `validate` is the quick one, for use during training. They end early if too many samples cannot be read,
  // or if they are slow and a stop is requested.
  ValidationSums validate(nn::Trainer& trainer, const Group& group, const OnSample& on_sample = nullptr);
  EvalStats evaluate(nn::Trainer& trainer, const nn::Objective& objective, const Group& group);
  nn::LossSum compute_outputs(nn::Trainer& trainer, const Group& group,
                              const nn::Trainer::OnOutputs& on_outputs);
  // Returns whether the latest run on the validation set ended early.
  bool was_cut_short() const { return was_cut_short_; }

 private:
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
