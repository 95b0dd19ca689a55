#include "runtime/worker/saver.hpp"

#include "runtime/data/data_properties.hpp"
#include "runtime/run/base_model.hpp"
#include "runtime/run/run_folder.hpp"

namespace gputrain {
namespace {

void await(std::future<void>& writing, WorkerStatus& status) {
  const Heartbeat::Activity earlier = status.activity;
  status.begin(Heartbeat::saving);
  if (writing.valid()) writing.get();
  status.begin(earlier);
}

nn::Snapshot view_of_all_ranks(const Replica& replica) {
  return replica.trainer.view([&group = replica.group](int owner, std::span<float> values) {
    group.send_to_first(owner, std::as_writable_bytes(values));
  });
}

}  // namespace

void send_shards(const Replica& replica) {
  if (!replica.settings.train.shard_optimizer) return;
  replica.status.begin(Heartbeat::saving);
  const nn::Snapshot snapshot = view_of_all_ranks(replica);
  for (const nn::ValueSource& moments : {snapshot.first_moments, snapshot.second_moments}) {
    for (const nn::Parameter& parameter : replica.trainer.parameters()) {
      if (moments && parameter.is_trainable())
        for_each_block(parameter, moments, [](std::int64_t /*first*/, std::span<const float> /*values*/) {});
    }
  }
}

Saver::Saver(const Replica& replica, const Checkpoint& start)
    : replica_(replica),
      model_{replica.trainer.parameters(),
             replica.settings,
             replica.job.data,
             start.batch_counts,
             start.base,
             {},
             replica.job.precision,
             std::min(replica.job.threads, 4)} {
  // The data's properties let `eval` notice changed data. They are left out for a host program's arrays,
  // which `eval` cannot read again, so that the file equals the one that a Rank saves.
  if (!replica.settings.data.comes_from_host())
    model_.data_properties = of_validation(replica.job.data_properties);
  if (start.base) keep_base(*start.base, replica.job.folder);
  if (start.best_weights) {
    best_weights_ = nn::HostValues(without_base(model_.parameters), start.best_weights);
    write_weights(best_weights_name, best_weights_, start.trainer_state.best->step);
  } else {
    fs::remove(fs::path(replica.job.folder) / best_weights_name);
  }
}

// All files of one step share a copy. A new copy is made only after the earlier writes have released theirs.
const nn::HostValues& Saver::current_weights(std::int64_t step) {
  if (std::exchange(copied_step_, step) != step) {
    finish();
    copied_weights_ = {};
    copied_weights_ = replica_.trainer.copy_weights();
  }
  return copied_weights_;
}

void Saver::save_best(std::int64_t step) {
  best_weights_ = current_weights(step);
  write_weights(best_weights_name, best_weights_, step);
}

void Saver::save_final(std::int64_t step) { write_weights(final_weights_name, current_weights(step), step); }

void Saver::write_weights(const char* name, const nn::HostValues& weights, std::int64_t step) {
  await(writing_weights_, replica_.status);
  writing_weights_ =
      std::async(std::launch::async, [this, file = fs::path(replica_.job.folder) / name, weights, step] {
        stage_weights_file(file, model_, weights, step);
        commit_file(file);
      });
}

void Saver::save_checkpoint(const TrainerState& trainer_state) {
  await(writing_checkpoint_, replica_.status);
  nn::Snapshot snapshot = view_of_all_ranks(replica_);
  snapshot.weights = current_weights(trainer_state.step);
  for (nn::ValueSource* moments : {&snapshot.first_moments, &snapshot.second_moments}) {
    if (*moments) *moments = replica_.trainer.copy_moments(*moments);
  }
  if (snapshot.unaveraged)
    snapshot.unaveraged = nn::HostValues(without_frozen(model_.parameters), snapshot.unaveraged);
  writing_checkpoint_ =
      std::async(std::launch::async, [this, checkpoint = Checkpoint{trainer_state, snapshot, best_weights_}] {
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
