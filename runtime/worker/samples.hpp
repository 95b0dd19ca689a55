// A worker's access to the data set: as the trainer takes it, and to judge the outputs by.
#pragma once

#include "nn/core/thread_pool.hpp"
#include "runtime/data/sample_source.hpp"
#include "runtime/worker/worker_status.hpp"

namespace gputrain {

class Samples {
 public:
  Samples(const Job& job, SharedMemory memory, WorkerStatus& status);

  // This object must outlive the trainer.
  nn::TrainingData for_trainer();

  // Of the trainer's weights, on its part of the validation set.
  EvalStats stats(nn::Trainer& trainer, nn::LossKind loss) const;

 private:
  const Job& job_;
  SharedMemory memory_;
  std::unique_ptr<SampleSource> source_;
  WorkerStatus& status_;
  std::optional<ThreadPool> loaders_;
};

}  // namespace gputrain
