#include "runtime/worker/samples.hpp"

#include <malloc.h>
#include <sys/resource.h>

#include <cmath>

#include "runtime/base/stopwatch.hpp"

namespace gputrain {

void LoadFailures::record(std::int64_t step, int sample, const std::string& error) {
  const std::lock_guard lock(mutex_);
  pending_[step].emplace(sample, error);
}

bool LoadFailures::has_failed(std::int64_t step, int sample) {
  const std::lock_guard lock(mutex_);
  return pending_.contains(step) && pending_[step].contains(sample);
}

bool LoadFailures::are_too_many(std::int64_t step) {
  const std::lock_guard lock(mutex_);
  return pending_.contains(step) &&
         std::ssize(skipped_) + std::ssize(only_new(pending_[step])) > data_.skips_allowed.value_or(0);
}

LoadFailures::Errors LoadFailures::only_new(Errors errors) const {
  std::erase_if(errors, [&](const auto& error) { return skipped_.contains(error.first); });
  return errors;
}

std::optional<std::string> LoadFailures::settle(std::int64_t step, const Group& group,
                                                const std::function<void(const std::string&)>& on_note) {
  std::string own;
  {
    const std::lock_guard lock(mutex_);
    Errors errors = only_new(std::move(pending_[step]));
    pending_.erase(step);
    // One more than is allowed is enough to stop the run.
    while (std::ssize(errors) > data_.skips_allowed.value_or(0) + 1) errors.erase(std::prev(errors.end()));
    if (!errors.empty()) Json::to_cbor(errors, own);
  }
  Errors all;
  for (const std::string& bytes : group.gather(own)) {
    if (!bytes.empty()) all.merge(Json::from_cbor(bytes).get<Errors>());
  }
  for (const auto& [sample, error] : all) {
    if (std::ssize(skipped_) == data_.skips_allowed.value_or(0))
      return data_.skips_allowed && data_.layout.train_samples > 0 ? with_advice_to_skip(error) : error;
    skipped_.insert(sample);
    on_note(note_of_skip(data_, error));
  }
  return std::nullopt;
}

Samples::Samples(const WorkerJob& job, SharedMemory memory, WorkerStatus& status)
    : job_(job),
      memory_(std::move(memory)),
      source_(open_samples(job.data, memory_)),
      status_(status),
      failures_(job.data) {
  // The loading threads get a lower priority than the thread that keeps the GPU busy.
  const auto lower_priority = [] { setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, 0) + 5); };
  const bool is_streamed = job.data.layout.mode == nn::DataMode::streamed;
  if (!is_streamed && job.purpose != WorkerJob::predict) return;
  // Without these thresholds, malloc returns the memory of each picture and each batch of outputs to the
  // kernel, and the next one faults it in again page by page.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  if (is_streamed) loaders_.emplace(job.threads, lower_priority);
}

void Samples::load(std::int64_t step, int sample, std::optional<nn::RandomKey> key, std::byte* input,
                   std::byte* target) {
  const DataDescription& data = job_.data;
  try {
    if (input != nullptr) source_->load_input(sample, key, input);
    if (!data.reads_files() || !failures_.has_failed(step, sample))
      return source_->load_target(sample, key, target);
  } catch (const InputError& error) {
    failures_.record(step, sample, error.what());
  }
  if (input != nullptr) std::fill_n(input, data.input_bytes(), std::byte{0});
  fill_with_ignored(data.layout, target);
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

nn::LossSum Samples::compute_outputs(nn::Trainer& trainer, const Group& group,
                                     const nn::Trainer::OnOutputs& on_outputs) {
  // A quick validation is finished even after a stop, since its figures are worth the moment.
  constexpr double grace_s = 1;
  const Stopwatch elapsed;
  was_cut_short_ = false;
  return trainer.validate(
      on_outputs,
      [&] {
        const bool is_stopped =
            job_.purpose == WorkerJob::train && status_.stop.stop_requested() && elapsed.seconds() > grace_s;
        return was_cut_short_ = is_stopped || failures_.are_too_many(LoadFailures::validation);
      },
      [&](bool own) { return group.largest(own ? 1 : 0) > 0; });
}

ValidationSums Samples::validate(nn::Trainer& trainer, const Group& group, const OnSample& on_sample) {
  const DataDescription& data = job_.data;
  ValidationSums sums;
  if (data.layout.has_tokens()) {
    sums.loss = compute_outputs(trainer, group, {});
  } else {
    const auto size = static_cast<std::size_t>(data.layout.output.size());
    std::vector<std::byte> target(data.target_bytes());
    ScoreKeeper keeper(data);
    sums.loss = compute_outputs(trainer, group, [&](int sample, std::span<const float> outputs) {
      for (; !outputs.empty(); outputs = outputs.subspan(size), ++sample) {
        load(LoadFailures::validation, data.layout.train_samples + sample, {}, nullptr, target.data());
        keeper.add(outputs.first(size), target.data());
        if (on_sample) on_sample(sample, outputs.first(size), target.data());
      }
    });
    sums.scores = keeper.finish([&](const std::string& own) { return group.gather(own); });
  }
  group.sum(std::span(&sums.loss, 1));
  return sums;
}

EvalStats Samples::evaluate(nn::Trainer& trainer, const nn::Objective& objective, const Group& group) {
  status_.begin(Heartbeat::validating);
  if (job_.data.layout.has_tokens()) {
    const nn::LossSum sum = compute_outputs(trainer, group, {});
    return {.terms = std::llround(sum.weight), .loss_sum = sum.loss};
  }
  EvalStats stats;
  ValidationSums sums =
      validate(trainer, group, [&](int sample, std::span<const float> output, const std::byte* target) {
        stats.add(job_.data, objective, sample, output, target);
      });
  stats.scores = std::move(sums.scores);
  if (objective.is_device_only) stats.own_loss = sums.loss.mean();
  return stats;
}

}  // namespace gputrain
