// The launcher's side of a run: check everything, start the workers, and record what they report.
#include <fmt/format.h>
#include <gputrain/train.hpp>

#include <algorithm>
#include <future>

#include "runtime/devices/cpu_affinity.hpp"
#include "runtime/devices/placement.hpp"
#include "runtime/launch/workers.hpp"
#include "runtime/support/stopwatch.hpp"
#include "runtime/train/diagnosis.hpp"
#include "runtime/train/recipe.hpp"
#include "runtime/train/run_folder.hpp"
#include "runtime/train/weights_file.hpp"

namespace gputrain {
namespace {

// All that must hold before anything is written or started.
struct Preparation {
  Placement placement;
  Dataset dataset;
  nn::Parameters parameters;
};

Preparation prepare(const Settings& settings) {
  // Waking the driver and unpacking the data each take a good part of a second.
  auto placing = std::async(std::launch::async, place_and_claim, std::cref(settings));
  auto loading = std::async(std::launch::deferred, [&] {
    auto weights =
        settings.model.weights ? std::optional(read_safetensors(*settings.model.weights)) : std::nullopt;
    Dataset dataset = load_dataset(settings, weights ? stored_scaling(*weights) : std::nullopt);
    return std::pair(std::move(dataset), std::move(weights));
  });
  loading.wait();
  Placement placement = placing.get();
  auto [dataset, weights] = loading.get();

  nn::Parameters parameters = check_model(settings, dataset.description, batches_of(placement.plan));
  if (weights) matching_weights(*weights, parameters, settings);
  if (settings.train.patience && dataset.description.layout.val_samples == 0) {
    settings.refuse("train.patience", "needs a validation set\nraise data.val_fraction, or remove it");
  }
  return {std::move(placement), std::move(dataset), std::move(parameters)};
}

class Run {
 public:
  Run(const Settings& settings, const TrainOptions& options, const Stopwatch& since_start)
      : settings_(settings),
        options_(options),
        since_start_(since_start),
        prepared_(prepare(settings)),
        plan_(prepared_.placement.plan),
        folder_(RunFolder::create(settings, plan_, options.overwrite)) {
    summary_ = {.backend = plan_.backend,
                .precision = choose_precision(settings.train, plan_),
                .world_size = plan_.world_size,
                .folder = folder_.path()};
  }

  Summary execute() try {
    if (settings_.devices.measure_shares && plan_.world_size > 1) measure_shares();
    announce();
    conclude(launch(Job::train));
    folder_.write(summary_);
    return summary_;
  } catch (const Error& error) {
    folder_.write_failure(error.what());
    throw;
  }

 private:
  std::vector<Outcome> launch(Job::Purpose purpose) {
    const Job job{.purpose = purpose,
                  .config = settings_.resolved_yaml,
                  .folder = folder_.path(),
                  .precision = summary_.precision,
                  .data = prepared_.dataset.description};
    return run_workers(plan_, settings_.devices, job, prepared_.dataset.samples,
                       [this](const Report& report) {
                         std::visit([this](const auto& body) { this->record(body); }, report);
                       });
  }

  void measure_shares() {
    emit(Note{"measuring each rank's speed, to share the batch"});
    const std::vector<Outcome> outcomes = launch(Job::time_step);
    std::vector<double> speeds;
    for (const RankPlan& rank : plan_.ranks) speeds.push_back(rank.batch / outcomes[rank.rank].step_ms);
    plan_ = assign_ranks(settings_, prepared_.placement.selection, plan_.ranks.front().host, speeds);
    check_model(settings_, prepared_.dataset.description, batches_of(plan_));
    folder_.write(plan_);
  }

  void announce() const {
    const nn::DataLayout& data = prepared_.dataset.description.layout;
    const Timeline timeline = timeline_of(settings_, data);
    emit(Started{plan_, folder_.path(), summary_.precision, prepared_.parameters.trainable_count(),
                 data.train_samples, data.val_samples, timeline.total_steps, timeline.steps_per_epoch});
    for (const std::string& note : prepared_.dataset.notes) emit(Note{note});
    if (const auto warmup = schedule_of(settings_.schedule, timeline).warmup_steps;
        warmup >= timeline.total_steps) {
      emit(Note{fmt::format("the run ends within its warm-up of {} steps", warmup)});
    }
    const std::string& asked = settings_.train.precision;
    if (asked != "auto" && asked != summary_.precision)
      emit(Note{fmt::format("the CPU computes in fp32, not {}", asked)});
  }

  void record(const Progress& progress) {
    if (progress.logged) {
      folder_.append(progress);
      summary_.train_loss = progress.loss;
    }
    emit(progress);
  }

  void record(const Validation& validation) {
    folder_.append(validation);
    summary_.val_loss = validation.loss;
    summary_.val_accuracy = validation.accuracy;
    summary_.val_balanced_accuracy = validation.balanced_accuracy;
    summary_.val_samples = validation.samples;
    if (validation.best) summary_.best_step = validation.step;
    emit(validation);
  }

  void record(const FirstStepDone& /*done*/) { summary_.first_step_s = since_start_.seconds(); }
  static void record(const Outcome& /*returned by run_workers*/) {}
  static void record(const Failure& /*thrown by run_workers*/) {}

  void conclude(const std::vector<Outcome>& outcomes) {
    const Outcome& first = outcomes.front();
    for (std::size_t rank = 0; rank < outcomes.size(); ++rank) {
      if (outcomes[rank].weights_fingerprint != first.weights_fingerprint) {
        throw RunError(
            fmt::format("rank {} ended with other weights than rank 0, whose weights were saved\nsuspect "
                        "that rank's GPU or its link",
                        rank));
      }
      summary_.peak_device_mib = std::max(summary_.peak_device_mib, outcomes[rank].peak_device_mib);
    }
    summary_.status = first.stopped_early ? "stopped_early" : "completed";
    summary_.steps = first.steps;
    summary_.skipped_steps = first.skipped_steps;
    summary_.step_ms = first.step_ms;
    summary_.samples_per_s = 1000.0 * plan_.batch_size / first.step_ms;
    summary_.step_split_ms = split_of_run(outcomes);
    summary_.diagnosis = diagnose(plan_, outcomes, usable_cpu_count());
    summary_.total_s = since_start_.seconds();
  }

  void emit(const Event& event) const {
    if (options_.on_event) options_.on_event(event);
  }

  const Settings& settings_;
  const TrainOptions& options_;
  const Stopwatch& since_start_;
  Preparation prepared_;
  Plan plan_;
  RunFolder folder_;
  Summary summary_;
};

}  // namespace

Summary train(const Config& config, const TrainOptions& options) {
  const Stopwatch since_start;
  const Settings settings = read_settings(config);
  RunFolder::check(settings, options.overwrite);
  return Run(settings, options, since_start).execute();
}

}  // namespace gputrain
