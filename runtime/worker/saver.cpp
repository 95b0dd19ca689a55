#include "runtime/worker/saver.hpp"

#include "runtime/base/memory.hpp"
#include "runtime/data/data_properties.hpp"
#include "runtime/run/base_model.hpp"
#include "runtime/run/load_weights.hpp"
#include "runtime/run/run_folder.hpp"

namespace gputrain {
namespace {

void await(std::future<void>& writing, WorkerStatus& status) {
  const Heartbeat::Activity earlier = status.begin(Heartbeat::saving);
  if (writing.valid()) writing.get();
  status.begin(earlier);
}

// The data, the other ranks and what they have offloaded need the rest of the memory.
bool has_room_for_copies(const Replica& replica) {
  const nn::Parameters saved = without_base(replica.trainer.parameters());
  const std::size_t granted = replica.job.host_memory_mib.value_or(INT32_MAX) << 20;
  return sizeof(float) * (count_values(saved) + 3 * count_trainable(saved)) <=
         std::min(available_memory(), granted) / 4;
}

}  // namespace

Saver::Saver(const Replica& replica, const Checkpoint& start)
    : replica_(replica),
      streams_(!has_room_for_copies(replica)),
      model_{replica.trainer.parameters(),
             replica.settings,
             replica.job.data,
             start.batch_counts,
             start.base,
             {},
             replica.job.precision,
             streams_ ? 0 : std::min(replica.job.threads, 4)} {
  // The data's properties let `eval` notice changed data. They are left out for a host program's arrays,
  // which `eval` cannot read again, so that the file equals the one that a Rank saves.
  if (!replica.settings.data.comes_from_host())
    model_.data_properties = of_validation(replica.job.data_properties);
  if (streams_) {
    frozen_.emplace(own_staging_name(fs::path(replica.job.folder) / "frozen"));
    replica.trainer.keep_unrounded = std::bind_front(&SpilledValues::add, &*frozen_);
  }
  if (start.base) keep_base(*start.base, replica.job.folder);
  if (start.best_weights)
    write_best(keep(start.best_weights, without_base(model_.parameters)), start.trainer_state.best->step);
  else
    fs::remove(fs::path(replica.job.folder) / best_weights_name);
}

nn::ValueSource Saver::keep(const nn::ValueSource& source, const nn::Parameters& parameters) const {
  return streams_ || !source ? source : nn::HostValues(parameters, source);
}

// All files of one step share a copy. A new copy is made only after the earlier writes have released theirs.
nn::ValueSource Saver::current_weights(const nn::Snapshot& view) {
  if (streams_) return view.weights;
  if (std::exchange(copied_step_, view.step) != view.step) {
    finish();
    copied_weights_ = nullptr;
    copied_weights_ = replica_.trainer.copy_weights(view.weights);
  }
  return copied_weights_;
}

void Saver::start(std::future<void>& writing, std::function<void()> write) {
  await(writing, replica_.status);
  if (streams_) {
    writing = std::async(std::launch::deferred, std::move(write));
    return await(writing, replica_.status);
  }
  // The future would keep the function, and with it the copies, until it is awaited.
  writing = std::async(std::launch::async,
                       [write = std::move(write)]() mutable { std::exchange(write, nullptr)(); });
}

void Saver::save_best(const nn::Snapshot& view) { write_best(current_weights(view), view.step); }

void Saver::write_best(const nn::ValueSource& weights, std::int64_t step) {
  write_weights(best_weights_name, weights, step);
  best_weights_ =
      streams_ ? values_in(open_safetensors(fs::path(replica_.job.folder) / best_weights_name)) : weights;
}

void Saver::save_final(const nn::Snapshot& view) {
  write_weights(final_weights_name, current_weights(view), view.step);
}

void Saver::write_weights(const char* name, const nn::ValueSource& weights, std::int64_t step) {
  start(writing_weights_, [this, file = fs::path(replica_.job.folder) / name, weights, step] {
    stage_weights_file(file, model_, weights, step);
    commit_file(file);
  });
}

void Saver::save_checkpoint(nn::Snapshot view, const TrainerState& trainer_state) {
  await(writing_checkpoint_, replica_.status);
  view.weights = current_weights(view);
  view.first_moments = keep(view.first_moments, only_trainable(model_.parameters));
  view.second_moments = keep(view.second_moments, only_trainable(model_.parameters));
  view.unaveraged = keep(view.unaveraged, without_frozen(model_.parameters));
  start(writing_checkpoint_, [this, checkpoint = Checkpoint{trainer_state, std::move(view), best_weights_}] {
    const std::int64_t step = checkpoint.trainer_state.step;
    stage_checkpoint(RunFolder::checkpoint_path(replica_.job.folder, step), model_,
                     replica_.job.data_properties, checkpoint);
    replica_.send(CheckpointStaged{step});
  });
}

void Saver::rethrow_failed_write() {
  for (std::future<void>* writing : {&writing_weights_, &writing_checkpoint_}) {
    if (writing->valid() && writing->wait_for(std::chrono::seconds(0)) == std::future_status::ready)
      writing->get();
  }
}

void Saver::finish() {
  await(writing_checkpoint_, replica_.status);
  await(writing_weights_, replica_.status);
}

}  // namespace gputrain
