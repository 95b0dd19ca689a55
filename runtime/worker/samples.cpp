#include "runtime/worker/samples.hpp"

#include <malloc.h>
#include <sys/resource.h>

namespace gputrain {

Samples::Samples(const WorkerJob& job, SharedMemory memory, WorkerStatus& status)
    : job_(job), memory_(std::move(memory)), source_(open_samples(job.data, memory_)), status_(status) {
  // The loading threads get a lower priority than the thread that keeps the GPU busy.
  const auto lower_priority = [] { setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, 0) + 5); };
  if (job.data.layout.mode != nn::DataMode::streamed) return;
  // Without these thresholds, malloc returns each picture's memory to the kernel, and the next picture faults
  // it in again page by page.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  loaders_.emplace(job.threads, lower_priority);
}

nn::TrainingData Samples::for_trainer() {
  nn::TrainingData data = job_.data.view(memory_);
  data.loader = [this](const nn::BatchRequest& batch) {
    return loaders_->for_each(batch.rows.size(), [this, batch](std::size_t row) {
      const nn::SampleDraw& drawn = batch.rows[row];
      const std::size_t sample = drawn.sample + (batch.is_validation ? job_.data.layout.train_samples : 0);
      source_->load_input(sample, batch.is_validation ? std::nullopt : std::optional(drawn.key),
                          batch.inputs + row * job_.data.input_bytes());
      source_->load_target(sample, batch.targets + row * job_.data.target_bytes());
      ++status_.progress;
    });
  };
  return data;
}

nn::LossSum Samples::for_each_output(nn::Trainer& trainer, const OnSample& on_sample) const {
  const DataDescription& data = job_.data;
  const auto size = static_cast<std::size_t>(data.layout.output.size());
  std::vector<std::byte> target(data.target_bytes());
  return trainer.validate([&](int sample, std::span<const float> outputs) {
    for (; !outputs.empty(); outputs = outputs.subspan(size), ++sample) {
      source_->load_target(data.layout.train_samples + sample, target.data());
      on_sample(sample, outputs.first(size), target.data());
    }
  });
}

ValidationSums Samples::validate(nn::Trainer& trainer, nn::LossKind loss) const {
  const nn::DataLayout& layout = job_.data.layout;
  std::vector<ClassScore> classes(class_count(layout, loss));
  if (classes.empty()) return {trainer.validate()};
  const auto count = [&](std::size_t /*index*/, int label, int predicted) {
    count_prediction(classes, label, predicted);
  };
  const nn::LossSum sum =
      for_each_output(trainer, [&](int /*sample*/, std::span<const float> output, const std::byte* target) {
        for_each_prediction(layout, loss, output, target, count);
      });
  return {sum, std::move(classes)};
}

EvalStats Samples::evaluate(nn::Trainer& trainer, nn::LossKind loss) const {
  status_.begin(Heartbeat::validating);
  EvalStats stats;
  for_each_output(trainer, [&](int sample, std::span<const float> output, const std::byte* target) {
    stats.add(job_.data, loss, sample, output, target);
  });
  return stats;
}

}  // namespace gputrain
