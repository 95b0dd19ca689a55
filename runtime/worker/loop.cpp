#include "runtime/worker/loop.hpp"

#include <fmt/format.h>

#include <cmath>
#include <future>

#include "runtime/support/hash.hpp"
#include "runtime/support/stopwatch.hpp"
#include "runtime/train/recipe.hpp"
#include "runtime/train/run_folder.hpp"
#include "runtime/train/weights_file.hpp"

namespace gputrain {
namespace {

// The host is at most twice this many steps ahead of a GPU.
constexpr int steps_between_waits = 16;
static_assert(2 * steps_between_waits < nn::StepRecord::ring_size);

constexpr double seconds_between_progress = 0.1;

[[noreturn]] void fail_as_not_finite(const char* what, std::int64_t step) {
  throw RunError(fmt::format(
      "the {} stopped being finite at step {}\nlower optimizer.lr, add a warm-up, or set optimizer.clip_norm",
      what, step));
}

// A moment at which a number of steps were known to have ended, on a clock that runs only during training.
struct Mark {
  std::int64_t steps = 0;
  double seconds = 0;

  double seconds_per_step_since(const Mark& earlier) const {
    return (seconds - earlier.seconds) / static_cast<double>(steps - earlier.steps);
  }
};

class Loop {
 public:
  explicit Loop(const Replica& replica)
      : replica_(replica),
        settings_(replica.settings),
        trainer_(replica.trainer),
        timeline_(timeline_of(settings_, replica.job.data.layout)) {}

  Outcome run() {
    // The first step loads kernels, so it stands apart from the timing of the others.
    train_until(1);
    report(FirstStepDone{});
    logged_ = now_;
    const Mark steady = timeline_.total_steps > 1 ? now_ : Mark{};
    if (steady.steps > 0) trainer_.take_times();
    replica_.device.start_watching();
    bool stopped_early = false;
    for (std::int64_t due = timeline_.steps_per_validation; !stopped_early;
         due += timeline_.steps_per_validation) {
      const bool validates = replica_.job.data.layout.val_samples > 0;
      train_until(validates ? std::min(due, timeline_.total_steps) : timeline_.total_steps);
      if (validates) validate();
      if (now_.steps == timeline_.total_steps) break;
      stopped_early = settings_.train.patience && validations_since_best_ >= *settings_.train.patience;
    }
    if (unlogged_steps_ > 0) report_progress(now_.steps, true);

    Outcome outcome = timing_since(steady);
    outcome.steps = now_.steps;
    outcome.skipped_steps = now_.steps - trainer_.updates();
    outcome.stopped_early = stopped_early;
    const std::vector<float> weights = finite_weights();
    save(RunFolder::final_weights, weights);
    outcome.weights_fingerprint = fingerprint(weights);
    if (saving_.valid()) saving_.get();
    return outcome;
  }

 private:
  Outcome timing_since(const Mark& steady) {
    const double step_ms = 1000 * now_.seconds_per_step_since(steady);
    const nn::StepTimes times = trainer_.take_times();
    const auto per_step = [&](nn::StepTimes::Nanoseconds sum) {
      return std::max(0.0, 1e-6 * static_cast<double>(static_cast<std::int64_t>(sum)) /
                               static_cast<double>(now_.steps - steady.steps));
    };
    return {.step_ms = step_ms,
            .split = {per_step(times.whole - times.loading - times.exchange), per_step(times.loading),
                      per_step(times.exchange), std::max(0.0, step_ms - per_step(times.whole))},
            .ops_per_step = trainer_.ops_per_step(),
            .conditions = replica_.device.stop_watching(),
            .peak_device_mib = replica_.device.peak_mib()};
  }

  void train_until(std::int64_t end) {
    const Stopwatch stretch;
    const Mark start = now_;
    for (std::int64_t started = start.steps + 1; started <= end; ++started) {
      trainer_.start_step();
      const bool must_finish = started == end || !replica_.device.is_asynchronous();
      if (!must_finish && (started - start.steps) % steps_between_waits != 0) continue;
      const std::int64_t ended = must_finish ? trainer_.finish() : trainer_.catch_up();
      if (ended > now_.steps) read_records({ended, start.seconds + stretch.seconds()});
    }
  }

  void read_records(const Mark& mark) {
    const std::int64_t first = std::exchange(now_, mark).steps + 1;
    samples_per_s_ = settings_.train.batch_size / now_.seconds_per_step_since(logged_);
    for (std::int64_t step = first; step <= mark.steps; ++step) {
      const nn::StepRecord record = trainer_.record(step - 1);
      if (!std::isfinite(record.loss)) fail_as_not_finite("loss", step);
      unlogged_loss_ += record.loss;
      ++unlogged_steps_;
      if (step % settings_.log_every == 0 || step == timeline_.total_steps) report_progress(step, true);
    }
    if (unlogged_steps_ > 0 && since_progress_.seconds() > seconds_between_progress)
      report_progress(mark.steps, false);
  }

  void report_progress(std::int64_t step, bool logged) {
    report(Progress{step, timeline_.epoch_of(step), unlogged_loss_ / static_cast<double>(unlogged_steps_),
                    trainer_.record(step - 1).lr, samples_per_s_, logged});
    since_progress_ = {};
    if (!logged) return;
    unlogged_loss_ = 0;
    unlogged_steps_ = 0;
    logged_ = now_;
  }

  // Every rank gets the same sums, and so makes the same decisions.
  void validate() {
    nn::Tallies tallies = trainer_.validate();
    replica_.group.sum(std::span(tallies.values));
    Validation validation{now_.steps,         timeline_.epoch_of(now_.steps), tallies.loss(),
                          tallies.accuracy(), tallies.balanced_accuracy(),    tallies.samples()};
    if (!std::isfinite(validation.loss)) fail_as_not_finite("validation loss", now_.steps);
    const TrainSettings::Monitor monitor = settings_.train.monitor;
    const double score =
        monitor == TrainSettings::val_loss
            ? -validation.loss
            : *(monitor == TrainSettings::val_accuracy ? validation.accuracy : validation.balanced_accuracy);
    validation.best = score > best_score_;
    validations_since_best_ = validation.best ? 0 : validations_since_best_ + 1;
    if (validation.best) {
      best_score_ = score;
      save(RunFolder::best_weights, finite_weights());
    }
    report(validation);
  }

  std::vector<float> finite_weights() const {
    std::vector<float> weights = trainer_.weights();
    if (!std::ranges::all_of(weights, [](float weight) { return std::isfinite(weight); }))
      fail_as_not_finite("weights", now_.steps);
    return weights;
  }

  // While training goes on.
  void save(const char* name, std::vector<float> weights) {
    if (replica_.group.rank() != 0) return;
    if (saving_.valid()) saving_.get();
    saving_ = std::async(std::launch::async, [this, name, flat = std::move(weights), step = now_.steps] {
      save_weights(fs::path(replica_.job.folder) / name,
                   {trainer_.parameters(), settings_, replica_.job.data}, flat, step);
    });
  }

  void report(const Report& message) const {
    if (replica_.group.rank() == 0) replica_.report(message);
  }

  const Replica& replica_;
  const Settings& settings_;
  nn::Trainer& trainer_;
  Timeline timeline_;

  Mark now_, logged_;
  double samples_per_s_ = 0, unlogged_loss_ = 0;
  std::int64_t unlogged_steps_ = 0;
  Stopwatch since_progress_;

  double best_score_ = -HUGE_VAL;
  int validations_since_best_ = 0;
  std::future<void> saving_;
};

}  // namespace

Outcome run_training(const Replica& replica) { return Loop(replica).run(); }

}  // namespace gputrain
