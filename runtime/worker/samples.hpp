// A worker's access to the data set: as the trainer takes it, and to judge the outputs by.
#pragma once

#include "runtime/data/sample_source.hpp"
#include "runtime/support/thread_pool.hpp"
#include "runtime/worker/vitals.hpp"

namespace gputrain {

class Samples {
 public:
  Samples(const Job& job, SharedMemory memory, Vitals& vitals);

  // This object must outlive the trainer.
  nn::TrainingData for_trainer();

  // Of the trainer's weights, on its part of the validation set.
  Review review(nn::Trainer& trainer, nn::LossKind loss) const;

 private:
  const Job& job_;
  SharedMemory memory_;
  std::unique_ptr<SampleSource> source_;
  Vitals& vitals_;
  std::optional<ThreadPool> loaders_;
};

}  // namespace gputrain
