// The training loop, which is the same on every rank and every kind of device.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "runtime/base/stopwatch.hpp"
#include "runtime/metrics/figures.hpp"
#include "runtime/run/monitor.hpp"
#include "runtime/run/recipe.hpp"
#include "runtime/worker/replica.hpp"
#include "runtime/worker/saver.hpp"
#include "runtime/worker/starting_point.hpp"

namespace gputrain {
namespace {

// Every few steps the ranks vote on whether to stop or to save a checkpoint. The host runs at most two such
// intervals ahead of a GPU. Slow steps make the interval shorter, so that a stop is not delayed.
constexpr int max_steps_between_votes = 16;
static_assert(2 * max_steps_between_votes < nn::StepRecord::ring_size);
constexpr double seconds_between_votes = 0.25;

constexpr double seconds_between_progress = 0.1;

// A moment at which a number of steps were known to have ended, on a clock that runs only during training.
struct Mark {
  std::int64_t steps = 0;
  double seconds = 0;

  double seconds_per_step_since(const Mark& earlier) const {
    return (seconds - earlier.seconds) / static_cast<double>(steps - earlier.steps);
  }
};

// The result of a vote: what all ranks do once the steps that they have started are done.
struct Decision {
  bool stop = false, checkpoint = false;
  int steps_until_vote = 1;
  bool validation_is_partial = false;  // True if any rank cut its latest validation short.
};

class Loop {
 public:
  Loop(const Replica& replica, const Checkpoint& start)
      : replica_(replica),
        settings_(replica.settings),
        trainer_(replica.trainer),
        timeline_(timeline_of(settings_, replica.job.data.layout)),
        state_(start.trainer_state),
        start_{state_.step},
        steady_(start_),
        logged_(start_),
        now_(start_) {
    if (is_first_rank() && settings_.output.save) saver_.emplace(replica, start);
    trainer_.restore(start.snapshot);
    follow_plateau();
    replica_.status.step = state_.step;
    if (replica.job.checkpoint) checkpointed_step_ = state_.step;
    if (const auto& every = settings_.output.checkpoint_interval)
      steps_per_checkpoint_ = every->steps(timeline_.steps_per_epoch);
    // Each task keeps the samples as its own memory allows, so the ranks may differ in this.
    reads_files_ = replica_.group.largest(replica.job.data.reads_files() ? 1 : 0) > 0;
  }

  WorkerResult run() {
    vote();
    validate_if_due();
    while (!is_stopping() && !is_over()) {
      if (decision_.checkpoint || (now_.steps > start_.steps && now_.steps % steps_per_checkpoint_ == 0))
        save_checkpoint();
      train_to_next_pause();
      validate_if_due();
    }
    trainer_.gather_weights();
    vote();  // This is a barrier: no rank may exit while NCCL still has its data to send to another.
    replica_.status.begin(Heartbeat::saving);
    if (is_over() && state_.unlogged_steps > 0 && now_.steps > start_.steps)
      report_progress(now_.steps, true);
    WorkerResult result = now_.steps > start_.steps ? timings() : WorkerResult{};
    result.skipped_steps = now_.steps - trainer_.updates();
    result.trainer_state = state_;
    result.data_error = data_error_;
    compare_ranks();
    result.weights_fingerprint = fingerprint_;
    if (settings_.output.save && is_over())
      read_from_all_ranks(replica_, [&](const nn::Snapshot& view) { saver_->save_final(view); });
    save_checkpoint();
    if (is_over() && can_evaluate_best()) result.stats = evaluate_best();
    if (saver_) saver_->finish();
    return result;
  }

 private:
  const nn::DataLayout& layout() const { return replica_.job.data.layout; }
  bool is_first_rank() const { return replica_.group.rank() == 0; }
  bool is_over() const { return end_of(state_, settings_, timeline_).has_value(); }
  bool is_stopping() const { return decision_.stop || data_error_; }

  // Nothing is saved unless the ranks agree on it.
  void compare_ranks() {
    if (std::exchange(compared_step_, now_.steps) != now_.steps)
      fingerprint_ = check_ranks_agree(replica_, true);
  }

  // The report of a language model has no statistics beyond those of its validations.
  bool can_evaluate_best() const {
    return state_.best && !layout().has_tokens() &&
           (settings_.output.save || state_.best->step == now_.steps);
  }

  // Computes the statistics for the report. It leaves the best weights in the trainer. The run is complete
  // without them, so they are given up if a stop is requested or the data fails.
  EvalStats evaluate_best() {
    if (state_.best->step != now_.steps)
      trainer_.set_weights(
          broadcast_values(replica_.group, saver_ ? saver_->best_weights() : nn::ValueSource()),
          /*threads=*/1, /*keeps_base=*/true);
    EvalStats stats = replica_.samples.evaluate(trainer_, settings_.train.objective, replica_.group);
    const bool data_failed = replica_.settle_failures(LoadFailures::validation).has_value();
    vote();
    return data_failed || decision_.validation_is_partial ? EvalStats{} : std::move(stats);
  }

  WorkerResult timings() {
    const double step_ms = 1000 * now_.seconds_per_step_since(steady_);
    const nn::StepTimes times = trainer_.take_times();
    const auto timed_steps = static_cast<double>(now_.steps - steady_.steps);
    const auto per_step = [&](nn::StepTimes::Nanoseconds sum) {
      return std::max(0.0, 1e-6 * static_cast<double>(static_cast<std::int64_t>(sum)) / timed_steps);
    };
    // When the device is idle, it waits either for a streamed batch or for the host to queue a step.
    const double idle_ms = std::max(0.0, step_ms - per_step(times.total));
    const double starved_ms = std::min(idle_ms, 1000 * trainer_.take_seconds_waited_for_data() / timed_steps);
    return {.steps = now_.steps - start_.steps,
            .step_ms = step_ms,
            .split = {per_step(times.total - times.loading - times.exchange),
                      per_step(times.loading) + starved_ms, per_step(times.exchange), idle_ms - starved_ms},
            .ops_per_step = trainer_.ops_per_step(),
            .conditions = replica_.device.stop_watching(),
            .peak_device_mib = replica_.device.peak_mib()};
  }

  // Trains until the next validation or checkpoint is due. The first step loads kernels, so it runs alone and
  // is left out of the timings.
  void train_to_next_pause() {
    if (now_.steps == start_.steps) {
      train_until(now_.steps + 1);
      report(FirstStepDone{});
      replica_.device.start_watching();
      return;
    }
    if (now_.steps == start_.steps + 1) {
      steady_ = logged_ = now_;
      trainer_.take_seconds_waited_for_data();
      trainer_.take_times();
    }
    const auto next_multiple = [&](std::int64_t period) { return (now_.steps / period + 1) * period; };
    train_until(std::min({timeline_.total_steps, next_multiple(steps_per_checkpoint_),
                          next_multiple(timeline_.steps_per_validation.value_or(timeline_.total_steps))}));
  }

  // Trains up to the step `end`, or less far if the ranks vote to stop or to save.
  void train_until(std::int64_t end) {
    replica_.status.begin(Heartbeat::training);
    const Stopwatch elapsed;
    const Mark start = now_;
    for (std::int64_t started = start.steps; now_.steps < end;) {
      for (const std::int64_t last = std::min(end, started + decision_.steps_until_vote);
           started < last && can_start(started);) {
        replica_.status.step = ++started;
        trainer_.start_step();
      }
      vote();
      if (is_stopping() || decision_.checkpoint) end = started;
      const std::int64_t ended =
          started == end || !replica_.device.is_asynchronous() ? trainer_.finish() : trainer_.catch_up();
      if (ended > now_.steps) read_records({ended, start.seconds + elapsed.seconds()});
    }
  }

  // No rank starts a step before all have its samples. A run that cannot read one then stops with sound
  // weights, and after a repair goes on as if nothing had happened.
  bool can_start(std::int64_t step) {
    if (!reads_files_) return true;
    trainer_.await_batch();
    data_error_ = replica_.settle_failures(step);
    return !data_error_;
  }

  // The ranks vote over their sockets while their GPUs are busy. Any rank can ask for a stop. Rank 0 alone
  // decides what depends on elapsed time, since the ranks' clocks differ.
  void vote() {
    std::array<int, 4> votes{replica_.job.is_stopped || replica_.status.stop.stop_requested() ? 1 : 0, 0, 0,
                             replica_.samples.was_cut_short() ? 1 : 0};
    if (is_first_rank()) {
      if (saver_) saver_->rethrow_failed_write();
      votes[1] = since_checkpoint_.seconds() >= settings_.output.checkpoint_seconds ? 1 : 0;
      votes[2] = steps_between_votes();
    }
    replica_.group.sum(std::span<int>(votes));
    decision_ = {votes[0] > 0, votes[1] > 0, votes[2], votes[3] > 0};
  }

  int steps_between_votes() const {
    if (!replica_.device.is_asynchronous() || now_.steps == steady_.steps) return 1;
    return static_cast<int>(std::clamp<double>(seconds_between_votes / now_.seconds_per_step_since(steady_),
                                               1, max_steps_between_votes));
  }

  void read_records(const Mark& mark) {
    const std::int64_t first = std::exchange(now_, mark).steps + 1;
    state_.step = now_.steps;
    samples_per_s_ = settings_.train.batch_size / now_.seconds_per_step_since(logged_);
    for (std::int64_t step = first; step <= mark.steps; ++step) {
      const nn::StepRecord record = trainer_.record(step - 1);
      if (!std::isfinite(record.loss)) fail_as_not_finite("loss", step);
      state_.unlogged_loss += record.loss;
      state_.unlogged_steps += record.has_targets ? 1 : 0;
      if (step % timeline_.steps_per_log == 0 || step == timeline_.total_steps) report_progress(step, true);
    }
    if (state_.unlogged_steps > 0 && since_progress_.seconds() > seconds_between_progress)
      report_progress(mark.steps, false);
  }

  void report_progress(std::int64_t step, bool logged) {
    const double loss = state_.unlogged_steps > 0
                            ? state_.unlogged_loss / static_cast<double>(state_.unlogged_steps)
                            : state_.logged_loss;
    Progress progress{step,  timeline_.epoch_of(step), loss, trainer_.record(step - 1).lr, samples_per_s_,
                      logged};
    if (layout().has_tokens()) progress.tokens_per_s = samples_per_s_ * layout().input.w;
    report(progress);
    since_progress_ = {};
    if (!logged) return;
    state_.logged_loss = loss;
    state_.unlogged_loss = 0;
    state_.unlogged_steps = 0;
    logged_ = now_;
  }

  // Every rank gets the same sums, and so makes the same decisions. A validation that a stop cuts short is
  // left to the resume.
  void validate_if_due() {
    if (data_error_ || !is_validation_due(state_, timeline_)) return;
    replica_.status.begin(Heartbeat::validating);
    const ValidationSums sums = replica_.samples.validate(trainer_, replica_.group);
    if (reads_files_) data_error_ = replica_.settle_failures(LoadFailures::validation);
    vote();
    if (data_error_ || decision_.validation_is_partial) return;
    if (reads_files_ && sums.loss.weight == 0) {
      data_error_ =
          "no validation sample counts, since all are unreadable or ignored\nrestore them, and continue with "
          "--resume";
      return;
    }
    const Validation validation = validation_of(sums);
    if (!std::isfinite(validation.loss)) fail_as_not_finite("validation loss", now_.steps);
    record_validation(validation, settings_, state_);
    follow_plateau();
    if (state_.validations_since_best == 0 && settings_.output.save) {
      check_ranks_agree(replica_, false);
      read_from_all_ranks(replica_, [&](const nn::Snapshot& view) { saver_->save_best(view); });
    }
    report(state_.latest.value());
  }

  Validation validation_of(const ValidationSums& sums) const {
    Figures figures = overall_figures(sums.scores, layout());
    if (layout().has_tokens()) figures["perplexity"] = std::exp(sums.loss.mean());
    return with_figures({.step = now_.steps,
                         .epoch = timeline_.epoch_of(now_.steps),
                         .loss = sums.loss.mean(),
                         .samples = count_validated(sums.scores.classes)},
                        figures);
  }

  void follow_plateau() {
    if (state_.plateau.reductions > 0)
      trainer_.set_lr_factor(std::pow(settings_.schedule.gamma, state_.plateau.reductions));
  }

  // Samples whose only label is ignored do not count.
  std::int64_t count_validated(std::span<const ClassScore> classes) const {
    if (layout().target.size() > 1 || classes.empty()) return layout().val_samples;
    return std::accumulate(classes.begin(), classes.end(), ClassScore{}).samples;
  }

  void save_checkpoint() {
    if (settings_.output.save && std::exchange(checkpointed_step_, now_.steps) != now_.steps) {
      compare_ranks();
      read_from_all_ranks(replica_, [&](const nn::Snapshot& view) { saver_->save_checkpoint(view, state_); });
    }
    since_checkpoint_ = {};
  }

  void report(const WorkerMessage& message) const {
    if (is_first_rank()) replica_.send(message);
  }

  const Replica& replica_;
  const Settings& settings_;
  nn::Trainer& trainer_;
  Timeline timeline_;
  TrainerState state_;
  Decision decision_;
  bool reads_files_ = false;  // True if any rank reads its samples from files.
  std::optional<std::string> data_error_;

  // These mark the start, the end of the first step, the last line of the metrics, and the latest step that
  // has ended.
  Mark start_, steady_, logged_, now_;
  double samples_per_s_ = 0;
  Stopwatch since_progress_;

  std::optional<Saver> saver_;
  std::int64_t steps_per_checkpoint_ = timeline_.total_steps;
  std::optional<std::int64_t> checkpointed_step_, compared_step_;
  std::string fingerprint_;  // Of the weights at compared_step_.
  Stopwatch since_checkpoint_;
};

}  // namespace

WorkerResult run_training(const Replica& replica, const Checkpoint& start) {
  return Loop(replica, start).run();
}

}  // namespace gputrain
