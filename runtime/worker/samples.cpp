#include "runtime/worker/samples.hpp"

#include <malloc.h>
#include <sys/resource.h>

namespace gputrain {

Samples::Samples(const Job& job, SharedMemory memory, WorkerStatus& status)
    : job_(job), memory_(std::move(memory)), source_(open_samples(job.data, memory_)), status_(status) {
  // They give way to the thread that keeps the GPU busy.
  const auto lower_priority = [] { setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, 0) + 5); };
  if (job.data.layout.mode != nn::DataMode::streamed) return;
  // Else each picture's memory goes back to the kernel, and the next one's is faulted in page by page.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  loaders_.emplace(job.threads, lower_priority);
}

nn::TrainingData Samples::for_trainer() {
  nn::TrainingData data = job_.data.view(memory_);
  data.feed = [this](const nn::BatchRequest& batch) {
    return loaders_->for_each(batch.rows.size(), [this, batch](std::size_t row) {
      const nn::Draw& drawn = batch.rows[row];
      const std::size_t sample = drawn.sample + (batch.is_validation ? job_.data.layout.train_samples : 0);
      source_->load_input(sample, batch.is_validation ? std::nullopt : std::optional(drawn.dropout),
                          batch.inputs + row * job_.data.input_bytes());
      source_->load_target(sample, batch.targets + row * job_.data.target_bytes());
      ++status_.progress;
    });
  };
  return data;
}

EvalStats Samples::stats(nn::Trainer& trainer, nn::LossKind loss) const {
  const DataDescription& data = job_.data;
  const auto size = static_cast<std::size_t>(data.layout.output.size());
  std::vector<std::byte> target(data.target_bytes());
  EvalStats stats;
  status_.begin(Heartbeat::validating);
  trainer.validate([&](int sample, std::span<const float> outputs) {
    for (; !outputs.empty(); outputs = outputs.subspan(size), ++sample) {
      source_->load_target(data.layout.train_samples + sample, target.data());
      stats.add(data, loss, sample, outputs.first(size), target.data());
    }
  });
  return stats;
}

}  // namespace gputrain
