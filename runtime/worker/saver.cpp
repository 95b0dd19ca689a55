#include "runtime/worker/saver.hpp"

#include "runtime/run/run_folder.hpp"

namespace gputrain {
namespace {

void await(std::future<void>& writing, WorkerStatus& status) {
  const Heartbeat::Activity earlier = status.activity;
  status.begin(Heartbeat::saving);
  if (writing.valid()) writing.get();
  status.begin(earlier);
}

}  // namespace

Saver::Saver(const Replica& replica, const TrainerState& start, std::vector<float> best_weights)
    : replica_(replica),
      model_{replica.trainer.parameters(), replica.settings, replica.job.data},
      best_weights_(std::move(best_weights)) {
  if (best_weights_.empty()) {
    fs::remove(fs::path(replica.job.folder) / RunFolder::best_weights);
  } else {
    write_weights(RunFolder::best_weights, best_weights_, start.best->step);
  }
}

void Saver::save_best(std::int64_t step) {
  best_weights_ = replica_.trainer.weights();
  write_weights(RunFolder::best_weights, best_weights_, step);
}

void Saver::save_final(std::int64_t step) {
  write_weights(RunFolder::final_weights, replica_.trainer.weights(), step);
}

void Saver::write_weights(const char* name, std::vector<float> weights, std::int64_t step) {
  await(writing_weights_, replica_.status);
  writing_weights_ = std::async(std::launch::async, [this, name, flat = std::move(weights), step] {
    check_finite(flat, step);
    replace_file(fs::path(replica_.job.folder) / name, to_safetensors(weights_file(model_, flat, step)));
  });
}

void Saver::save_checkpoint(const TrainerState& trainer_state) {
  await(writing_checkpoint_, replica_.status);
  writing_checkpoint_ =
      std::async(std::launch::async,
                 [this, taken = Checkpoint{trainer_state, replica_.trainer.snapshot(), best_weights_}] {
                   const std::int64_t step = taken.trainer_state.step;
                   check_finite(taken.snapshot.weights, step);
                   stage_file(RunFolder::checkpoint_path(replica_.job.folder, step),
                              encode_checkpoint(model_, replica_.job.data_properties, taken));
                   replica_.report(CheckpointStaged{step});
                 });
}

void Saver::check() {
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
