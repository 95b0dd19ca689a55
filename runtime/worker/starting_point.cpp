#include "runtime/worker/starting_point.hpp"

#include "runtime/base/hash.hpp"
#include "runtime/base/meter.hpp"
#include "runtime/run/base_model.hpp"
#include "runtime/run/starting_weights.hpp"

namespace gputrain {
namespace {

std::string identity_of_all(const TensorFile& file) {
  std::string all;
  for (const auto& [name, tensor] : file.tensors) all += identity_of(tensor);
  return fingerprint(all);
}

void broadcast_start(Checkpoint& start, const Group& group) {
  nn::Snapshot& snapshot = start.snapshot;
  std::vector<std::uint8_t> packed = Json::to_cbor(Json(start.trainer_state));
  group.broadcast(packed);
  Json::from_cbor(packed).get_to(start.trainer_state);
  group.broadcast_value(snapshot.optimizer);
  snapshot.step = start.trainer_state.step;
  snapshot.threads = 1;
  for (nn::ValueSource* source :
       {&snapshot.weights, &snapshot.first_moments, &snapshot.second_moments, &snapshot.unaveraged}) {
    bool is_present = *source != nullptr;
    group.broadcast_value(is_present);
    *source = is_present ? broadcast_values(group, *source) : nullptr;
  }
}

void show_progress(nn::ValueSource& source, const char* activity, std::int64_t values) {
  if (!source) return;
  source = [source, meter = std::make_shared<Meter>(activity, values)](
               const nn::Parameter& parameter, std::int64_t first, std::span<float> block) {
    source(parameter, first, block);
    meter->add(block.size());
  };
}

}  // namespace

StartingPoint::StartingPoint(const WorkerJob& job, const Settings& settings, const nn::Parameters& parameters)
    : all_values_(count_values(parameters)), trainable_values_(count_trainable(parameters)) {
  try {
    open(job, settings, parameters);
  } catch (const InputError&) {
    if (job.rank == 0) throw;
  }
  constexpr int most_useful_threads = 12;
  start_.snapshot.threads = std::min(job.threads, most_useful_threads);
}

void StartingPoint::open(const WorkerJob& job, const Settings& settings, const nn::Parameters& parameters) {
  if (job.times_a_step() || (!job.checkpoint && !settings.model.weights)) {
    start_.snapshot.weights = initial_values(parameters, settings.train.seed, job.threads);
    identity_ = "random";
    return;
  }
  if (job.rank != 0 && !job.is_on_one_node) return;
  std::string identity;
  if (job.checkpoint) {
    const CheckpointFile file(*job.checkpoint, /*verifies=*/job.rank == 0);
    identity = identity_of_all(file.tensors());
    start_ = file.contents(parameters);
    start_.snapshot.weights = with_base(start_.snapshot.weights, start_.base, parameters, settings);
  } else {
    const TensorFile file = open_starting_weights(settings).value();
    identity = identity_of_all(file);
    const StartingWeights start = job.purpose == WorkerJob::train
                                      ? starting_weights(file, parameters, settings, job.data)
                                      : StartingWeights{stored_weights(file, parameters, settings)};
    start_ = {.snapshot = {.weights = start.values}, .batch_counts = start.batch_counts, .base = start.base};
  }
  identity_ = identity + (start_.base ? start_.base->checksum : "");
}

Checkpoint StartingPoint::share(const Group& group) && {
  if (std::ranges::count(group.gather(identity_), identity_) < group.size()) broadcast_start(start_, group);
  show_progress(start_.snapshot.weights, "loading the weights", all_values_);
  show_progress(start_.snapshot.first_moments, "loading the optimizer's first moments", trainable_values_);
  show_progress(start_.snapshot.second_moments, "loading the optimizer's second moments", trainable_values_);
  return std::move(start_);
}

nn::ValueSource broadcast_values(const Group& group, nn::ValueSource source) {
  if (group.size() == 1) return source;
  return [&group, source = std::move(source)](const nn::Parameter& parameter, std::int64_t first,
                                              std::span<float> values) {
    if (group.rank() == 0) source(parameter, first, values);
    group.broadcast(std::as_writable_bytes(values));
  };
}

}  // namespace gputrain
