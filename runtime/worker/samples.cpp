#include "runtime/worker/samples.hpp"

#include <malloc.h>
#include <sys/resource.h>

#include <cmath>

#include "runtime/base/stopwatch.hpp"
#include "runtime/data/augment.hpp"

namespace gputrain {

Samples::Samples(const WorkerJob& job, SharedMemory memory, WorkerStatus& status)
    : job_(job),
      memory_(std::move(memory)),
      source_(open_samples(job.data, memory_)),
      status_(status),
      failures_(job.data) {
  // The loading threads get a lower priority than the thread that keeps the GPU busy.
  const auto lower_priority = [] { setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, 0) + 5); };
  if (job.data.layout.mode != nn::DataMode::streamed) return;
  // Without these thresholds, malloc returns each picture's memory to the kernel, and the next picture faults
  // it in again page by page.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  loaders_.emplace(job.threads, lower_priority);
}

void Samples::load(std::int64_t step, int sample, std::optional<nn::RandomKey> key, std::byte* input,
                   std::byte* target) {
  const DataDescription& data = job_.data;
  try {
    if (input != nullptr) source_->load_input(sample, key, input);
    if (key && data.pixel_augment)
      augment_pixels(data.pixel_augment, *key, data.layout.input,
                     {reinterpret_cast<std::uint8_t*>(input), data.input_bytes()});
    if (!data.reads_files() || !failures_.has_failed(step, sample))
      return source_->load_target(sample, target);
  } catch (const InputError& error) {
    failures_.record(step, sample, error.what());
  }
  if (input != nullptr) std::fill_n(input, data.input_bytes(), std::byte{0});
  std::fill_n(reinterpret_cast<int*>(target), data.layout.target.size(),
              data.layout.target_type == nn::DType::i32 ? nn::ignored_label : 0);
}

nn::TrainingData Samples::for_trainer() {
  nn::TrainingData data = job_.data.view(memory_);
  data.loader = [this](const nn::BatchRequest& batch) {
    return loaders_->for_each(batch.rows.size(), [this, batch](std::size_t row) {
      const nn::SampleDraw& drawn = batch.rows[row];
      std::byte* input = batch.inputs + row * job_.data.input_bytes();
      std::byte* target = batch.targets + row * job_.data.target_bytes();
      batch.is_validation
          ? load(LoadFailures::validation, job_.data.layout.train_samples + drawn.sample, {}, input, target)
          : load(batch.number, drawn.sample, drawn.key, input, target);
      ++status_.progress;
    });
  };
  return data;
}

nn::LossSum Samples::compute_outputs(nn::Trainer& trainer, const nn::Trainer::OnOutputs& on_outputs) {
  // A quick validation is finished even after a stop, since its figures are worth the moment.
  constexpr double grace_s = 1;
  const Stopwatch elapsed;
  was_cut_short_ = false;
  return trainer.validate(on_outputs, [&] {
    const bool is_stopped =
        job_.purpose == WorkerJob::train && status_.stop.stop_requested() && elapsed.seconds() > grace_s;
    return was_cut_short_ = is_stopped || failures_.are_too_many(LoadFailures::validation);
  });
}

nn::LossSum Samples::for_each_output(nn::Trainer& trainer, const OnSample& on_sample) {
  const DataDescription& data = job_.data;
  const auto size = static_cast<std::size_t>(data.layout.output.size());
  std::vector<std::byte> target(data.target_bytes());
  return compute_outputs(trainer, [&](int sample, std::span<const float> outputs) {
    for (; !outputs.empty(); outputs = outputs.subspan(size), ++sample) {
      load(LoadFailures::validation, data.layout.train_samples + sample, {}, nullptr, target.data());
      on_sample(sample, outputs.first(size), target.data());
    }
  });
}

ValidationSums Samples::validate(nn::Trainer& trainer, nn::LossKind loss) {
  const nn::DataLayout& layout = job_.data.layout;
  std::vector<ClassScore> classes(layout.has_tokens() ? 0 : class_count(layout, loss));
  if (classes.empty()) return {compute_outputs(trainer, {})};
  const auto count = [&](std::size_t /*index*/, int label, int predicted) {
    count_prediction(classes, label, predicted);
  };
  const nn::LossSum sum =
      for_each_output(trainer, [&](int /*sample*/, std::span<const float> output, const std::byte* target) {
        for_each_prediction(layout, loss, output, target, count);
      });
  return {sum, std::move(classes)};
}

EvalStats Samples::evaluate(nn::Trainer& trainer, nn::LossKind loss) {
  status_.begin(Heartbeat::validating);
  if (job_.data.layout.has_tokens()) {
    const nn::LossSum sum = compute_outputs(trainer, {});
    return {.terms = std::llround(sum.weight), .loss_sum = sum.loss};
  }
  EvalStats stats;
  for_each_output(trainer, [&](int sample, std::span<const float> output, const std::byte* target) {
    stats.add(job_.data, loss, sample, output, target);
  });
  return stats;
}

}  // namespace gputrain
