// The coordinator, task 0 of a training run. It loads the inputs, plans the ranks, starts and restarts the
// workers, and writes the run folder.
#include <fmt/format.h>

#include <algorithm>
#include <future>
#include <utility>

#include "runtime/base/posix.hpp"
#include "runtime/base/text.hpp"
#include "runtime/comm/worker_spec.hpp"
#include "runtime/commands/text/text.hpp"
#include "runtime/commands/train/broken_links.hpp"
#include "runtime/commands/train/run_devices.hpp"
#include "runtime/commands/train/train.hpp"
#include "runtime/data/transformed.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/report/describe.hpp"
#include "runtime/report/diagnosis.hpp"
#include "runtime/report/report_page.hpp"
#include "runtime/run/fitted_defaults.hpp"
#include "runtime/run/move_requests.hpp"
#include "runtime/run/summary.hpp"

namespace gputrain {
namespace {

class Coordinator {
 public:
  // Devices are selected on another thread while the data loads, since each takes a good part of a second.
  Coordinator(TaskGroup& task_group, const Settings& settings, const TrainOptions& options,
              const Stopwatch& since_start, LocalDevices* given)
      : task_group_(task_group),
        stated_settings_(settings),
        settings_(settings),
        options_(options),
        since_start_(since_start),
        folder_(RunFolder::reopen(settings, options)),
        local_(given != nullptr ? *given : own_devices_),
        selection_(std::async(std::launch::async,
                              [this, given] {
                                if (given == nullptr) local_ = {stated_settings_.devices, task_group_.task()};
                              })),
        resume_point_(folder_ ? find_resume_point(folder_->path()) : std::nullopt) {}

  Summary run() {
    load_inputs();
    if (folder_) {
      if (const auto finished = find_finished_summary(folder_->path(), resume_point_, settings_, timeline_)) {
        emit(Note{fmt::format("this run is finished already; more train.{} would continue it",
                              finished->status == "completed" ? "epochs" : "patience")});
        return *finished;
      }
    }
    place_ranks();
    open_folder();
    try {
      if (settings_.devices.measure_shares && plan().world_size > 1) measure_shares();
      emit_start_events();
      finish(train_with_restarts());
      folder_->write(summary_);
      return summary_;
    } catch (const Error& error) {
      folder_->write_failure(error.what());
      throw;
    }
  }

 private:
  const Plan& plan() const { return devices_->plan(); }
  const DataDescription& data() const { return inputs_->dataset.description; }

  void load_inputs() {
    try {
      const DataRequest request = RunInputs::request_for(settings_, resume_point_);
      for (int task = 1; task < task_group_.task().count; ++task) task_group_.send(task, request);
      std::future<RunInputs> loading =
          std::async(std::launch::async, RunInputs::load, std::cref(settings_), std::cref(request));
      while (!options_.stop.stop_requested() &&
             loading.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
      }
      if (options_.stop.stop_requested()) emit(Note{"stopping once the data is loaded"});
      inputs_ = loading.get();
    } catch (const InputError&) {
      selection_.get();  // An error in the device selection takes precedence.
      throw;
    }
    settings_ = inputs_->settings;
    // These defaults are final for a resumed run. place_ranks fits those of a new run again.
    const Settings fitted = fit_defaults(settings_, data());
    timeline_ = timeline_of(fitted, data().layout);
    if (!resume_point_) return;
    if (const auto note = check_resumable(*resume_point_, fitted, inputs_->dataset.properties, timeline_))
      inputs_->dataset.notes.push_back(*note);
  }

  void place_ranks() {
    selection_.get();
    devices_.emplace(task_group_, local_, *inputs_, resume_point_, options_);
    timeline_ = timeline_of(devices_->settings(), data().layout);
    follow_placement();
    parameter_count_ = count_trainable(inputs_->check(batches_of(plan()), resume_point_));
  }

  void follow_placement() {
    settings_ = devices_->settings();
    summary_.backend = plan().backend;
    summary_.precision = choose_precision(settings_.train, plan());
    summary_.world_size = plan().world_size;
    summary_.saved = settings_.output.save;
  }

  // Nothing is written to the run's files before this function.
  void open_folder() {
    // A user who stops a run before it overwrites another most likely wants to keep the old one.
    if (options_.overwrite && !folder_ && options_.stop.stop_requested()) throw StoppedBeforeStart();
    if (!folder_) folder_ = RunFolder::create(stated_settings_, options_);
    if (!resume_point_) folder_->check_inputs_are_elsewhere(settings_);
    folder_->begin(settings_, plan(), inputs_->dataset.file_list);
    summary_.folder = folder_->path();
  }

  std::vector<WorkerResult> launch(WorkerJob::Purpose purpose) {
    WorkerJob job{.purpose = purpose,
                  .config = settings_.resolved_yaml,
                  .folder = folder_->path(),
                  .precision = summary_.precision,
                  .data = data(),
                  .data_properties = inputs_->dataset.properties,
                  .checkpoint = resume_point_ ? std::optional(resume_point_->file.string()) : std::nullopt};
    // A rank that is timed alone must still hold only its share.
    if (purpose == WorkerJob::time_step && settings_.train.savings.shard_optimizer)
      job.emulation = {{plan().world_size}, true};
    std::vector<WorkerSpec> specs = make_worker_specs(plan(), devices_->tasks(), settings_, job);
    for (WorkerSpec& spec : specs) {
      if (avoids_peer_to_peer_) spec.default_environment["NCCL_P2P_DISABLE"] = "1";
    }
    local_.claim_for(plan());
    const auto on_message = [this](const WorkerMessage& message) {
      std::visit([this](const auto& body) { this->record(body); }, message);
    };
    const auto should_pause = [&] { return purpose == WorkerJob::train && accepts_a_move(); };
    return run_workers(task_group_, plan(), specs, inputs_->dataset,
                       {++attempts_, settings_.train.timeout_s, options_.stop, on_message, should_pause});
  }

  // Times a step on every rank, and divides the batch again in proportion to the speeds.
  void measure_shares() {
    emit(Note{"measuring each rank's speed, to share the batch"});
    const std::vector<WorkerResult> results = launch(WorkerJob::time_step);
    const auto speeds = transformed(
        plan().ranks, [&](const RankPlan& rank) { return rank.batch / results[rank.rank].step_ms; });
    devices_->share_by(speeds);
    folder_->write(plan());
  }

  void emit_start_events() const {
    emit(Started{plan(), folder_->path(), summary_.precision, parameter_count_, data().layout.train_samples,
                 data().layout.val_samples, timeline_.total_steps, timeline_.steps_per_epoch});
    for (const std::string& note : inputs_->dataset.notes) emit(Note{note});
    if (const auto& choice = devices_->choice()) emit(Note{*choice});
    if (const auto warmup = schedule_of(settings_.schedule, timeline_).warmup_steps;
        warmup >= timeline_.total_steps)
      emit(Note{fmt::format("the run ends within its warm-up of {} steps", warmup)});
    const std::string& requested = settings_.train.precision;
    if (requested != "auto" && requested != summary_.precision)
      emit(Note{fmt::format("the CPU computes in fp32, not {}", requested)});
  }

  std::vector<WorkerResult> train_with_restarts() {
    for (;;) {
      rewind();
      recall_broken_links();
      try {
        std::vector<WorkerResult> results = launch(WorkerJob::train);
        const WorkerResult& rank_0 = results.front();
        if (!move_ || options_.stop.stop_requested() || rank_0.data_error ||
            end_of(rank_0.trainer_state, settings_, timeline_))
          return results;
        finish_move();
      } catch (const RankFailure& failure) {
        if (is_stopping_ || options_.stop.stop_requested()) throw;
        // The request stays in the folder, and is planned again with the GPUs that work.
        move_.reset();
        next_placement_ = {};
        recover_from(failure);
      }
    }
  }

  // Neither a start without peer-to-peer transfers nor one without NCCL counts as a restart.
  void recover_from(const RankFailure& failure) try {
    const std::string cause = split(failure.what(), '\n').front();
    const std::vector<int> earlier_gpus = gpu_numbers(plan());
    if (failure.activity == Heartbeat::first_collective && could_avoid_peer_to_peer()) {
      emit(Note{"starting again without peer-to-peer transfers, since " + cause});
      avoids_peer_to_peer_ = is_trying_without_peer_to_peer_ = true;
      return;
    }
    if (failure.activity == Heartbeat::init_nccl && local_.has_lost_gpu()) {
      if (options_.max_restarts == 0 || devices_->tasks().size() > 1 || plan().world_size == 1)
        throw RunError(cause +
                       "\nNCCL does not start while any GPU of the machine is lost: use one GPU, or have "
                       "root drain the lost one, or reboot");
      devices_->keep_one_gpu();
    } else {
      if (summary_.restarts >= options_.max_restarts) throw TransientError(failure.what());
      emit(
          Note{fmt::format("restart {} of {}, since {}", ++summary_.restarts, options_.max_restarts, cause)});
      devices_->recover_from(failure);
    }
    resume_point_ = find_resume_point(folder_->path());
    follow_placement();
    if (gpu_numbers(plan()) != earlier_gpus) record_gpu_change(cause);
  } catch (const Error& error) {
    if (RunFolder::checkpoints(folder_->path()).empty()) throw;
    throw TransientError(
        fmt::format("{}\nto go on from the last checkpoint: gputrain --resume --output {}{}{}", error.what(),
                    short_path(folder_->path()), plan().backend == "cpu" ? "" : " --gpus LIST",
                    settings_.devices.shares.empty() ? "" : " --set devices.shares=equal"));
  }

  // A value that the user has given to NCCL's variable stands.
  bool could_avoid_peer_to_peer() const {
    return !avoids_peer_to_peer_ && are_on_one_node(devices_->tasks()) && gpu_numbers(plan()).size() > 1 &&
           !environment_variable("NCCL_P2P_DISABLE");
  }

  void recall_broken_links() {
    if (!could_avoid_peer_to_peer() || !has_broken_links(plan())) return;
    avoids_peer_to_peer_ = true;
    emit(Note{
        fmt::format("peer-to-peer transfers are off, since they have failed between these GPUs; remove {} to "
                    "try them again",
                    broken_links_file().string())});
  }

  // Returns whether the workers are to stop for a move. They train on while another thread tries out the new
  // GPUs, and a request that cannot be met is only answered.
  bool accepts_a_move() try {
    constexpr double seconds_between_looks = 0.1;
    if (move_ || since_look_for_moves_.seconds() < seconds_between_looks) return move_.has_value();
    since_look_for_moves_ = {};
    if (next_placement_.valid()) {
      if (next_placement_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
        move_ = next_placement_.get();
    } else if (const std::vector<fs::path> requests = list_move_requests(folder_->path());
               !requests.empty()) {
      move_request_ = requests.front();
      if (&local_ != &own_devices_)
        throw InputError(
            "the run cannot move, since its GPUs are those of a sweep\nstop the sweep, and resume it on "
            "others");
      next_placement_ = std::async(std::launch::async, &RunDevices::prepare_move, &*devices_,
                                   read_file(move_request_, "the request", 1 << 16));
    }
    return move_.has_value();
  } catch (const Error& error) {
    answer_move_request(move_request_, TaskResult::of(error));
    return false;
  }

  // The config is written again, so that a resume does not go back to the GPUs that were given up.
  void finish_move() {
    devices_->move(*std::exchange(move_, std::nullopt));
    follow_placement();
    folder_->begin(settings_, plan(), "");
    resume_point_ = find_resume_point(folder_->path());
    record_gpu_change("it was moved");
    for (const std::string& warning : plan().warnings) emit(Note{warning});
    answer_move_request(move_request_, {TaskResult::done, json_text(summary_.gpu_changes.back())});
  }

  void record_gpu_change(const std::string& reason) {
    const std::vector<int> gpus = gpu_numbers(plan());
    summary_.gpu_changes.push_back(
        {resume_point_ ? resume_point_->header.trainer_state.step : 0, gpus, reason});
    folder_->write(plan());
    emit(Note{"going on with " + name_gpus(gpus)});
    if (const auto& choice = devices_->choice()) emit(Note{*choice});
    avoids_peer_to_peer_ = is_trying_without_peer_to_peer_ = false;
  }

  // Resets the run folder to the step at which the next attempt starts.
  void rewind() {
    if (resume_point_) {
      summary_.resumed_from_step = resume_point_->header.trainer_state.step;
      for (const std::string& note : resume_point_->notes) emit(Note{note});
      emit(Note{"resuming from " + short_path(resume_point_->file)});
    }
    folder_->rewind_to(summary_.resumed_from_step.value_or(0));
  }

  void record(const Note& note) const { emit(note); }

  void record(const Progress& progress) {
    if (progress.logged) folder_->append(progress);
    emit(progress);
  }

  void record(const Validation& validation) {
    folder_->append(validation);
    emit(validation);
  }

  void record(const Heartbeat& heartbeat) {
    if (heartbeat.is_stopping && !move_ && !std::exchange(is_stopping_, true))
      emit(Note{summary_.saved ? "stopping with a checkpoint" : "stopping"});
  }

  void record(const CheckpointStaged& staged) {
    folder_->commit_checkpoint(staged.step, settings_.output.keep);
  }
  void record(const FirstStepDone& /*done*/) {
    if (std::exchange(is_trying_without_peer_to_peer_, false)) remember_broken_links(plan());
    if (summary_.first_step_s == 0) summary_.first_step_s = since_start_.seconds();
  }
  // Training sends no outputs or tokens, and run_workers handles results and failures itself.
  static void record(const auto& /*message*/) {}

  void finish(const std::vector<WorkerResult>& results) {
    const WorkerResult& rank_0 = results.front();
    if (rank_0.data_error && !summary_.saved) throw InputError(*rank_0.data_error);
    if (rank_0.data_error) {
      throw InputError(fmt::format(
          "{}\nthe run has stopped with a checkpoint after {}; then continue with --resume --output {}",
          *rank_0.data_error, counted(rank_0.trainer_state.step, "step"), short_path(folder_->path())));
    }
    for (const WorkerResult& result : results)
      summary_.peak_device_mib = std::max(summary_.peak_device_mib, result.peak_device_mib);
    summarize_state(rank_0.trainer_state);
    summary_.skipped_steps = rank_0.skipped_steps;
    summary_.step_ms = rank_0.step_ms;
    summary_.samples_per_s = rank_0.steps > 0 ? 1000.0 * plan().batch_size / rank_0.step_ms : 0;
    if (data().layout.has_tokens()) summary_.tokens_per_s = summary_.samples_per_s * data().layout.input.w;
    summary_.step_split_ms = split_of_run(results);
    // The estimate assumes that every rank has as many cores as the coordinator's ranks have.
    const int cores = devices_->tasks().front().core_count * plan().world_size /
                      count_ranks_sharing_cores(devices_->tasks().front(), plan(), devices_->tasks());
    summary_.diagnosis = diagnose(plan(), results, cores, rank_0.exchange);
    summary_.total_s = since_start_.seconds();
    Evaluation evaluation{{}, data()};
    for (const WorkerResult& result : results) evaluation.stats.merge(result.stats);
    folder_->write_report(
        report_page(summary_, plan(), inputs_->dataset, evaluation, generate_samples(), folder_->path()));
  }

  // The run is complete without samples, so a failure only gets a note.
  std::vector<TextSample> generate_samples() const try {
    if (inputs_->dataset.prompts.empty() || !summary_.saved || summary_.status == "stopped") return {};
    return sample_run(folder_->path(), settings_, inputs_->dataset, plan(), devices_->tasks().front(),
                      options_.stop);
  } catch (const Error& error) {
    emit(Note{"the report has no samples, since " + split(error.what(), '\n').front()});
    return {};
  }

  void summarize_state(const TrainerState& trainer_state) {
    summary_.status = end_of(trainer_state, settings_, timeline_).value_or("stopped");
    summary_.steps = trainer_state.step;
    summary_.train_loss = trainer_state.logged_loss;
    if ((summary_.best = trainer_state.best)) {
      summary_.best->best = true;
      summary_.best_step = summary_.best->step;
    }
    if (!trainer_state.latest || trainer_state.latest->step != trainer_state.step) return;
    summary_.val_loss = trainer_state.latest->loss;
    summary_.val_accuracy = trainer_state.latest->accuracy;
    summary_.val_balanced_accuracy = trainer_state.latest->balanced_accuracy;
    summary_.val_perplexity = trainer_state.latest->perplexity;
    summary_.val_figures = trainer_state.latest->figures;
    summary_.val_samples = trainer_state.latest->samples;
  }

  void emit(const Event& event) const {
    if (options_.on_event) options_.on_event(event);
  }

  TaskGroup& task_group_;
  const Settings& stated_settings_;
  Settings settings_;  // With the defaults fitted to the data and the devices, once those are known.
  const TrainOptions& options_;
  const Stopwatch& since_start_;

  std::optional<RunFolder> folder_;
  LocalDevices own_devices_;
  LocalDevices& local_;  // Those of a sweep's lane, or else own_devices_.
  std::future<void> selection_;
  std::optional<ResumePoint> resume_point_;
  std::optional<RunInputs> inputs_;
  Timeline timeline_;

  std::optional<RunDevices> devices_;
  fs::path move_request_;
  std::future<Placement> next_placement_;  // It is valid while a request is being planned.
  std::optional<Placement> move_;          // The placement for which the workers are stopping.
  Stopwatch since_look_for_moves_;
  bool avoids_peer_to_peer_ = false, is_trying_without_peer_to_peer_ = false;
  std::int64_t parameter_count_ = 0;

  int attempts_ = 0;
  bool is_stopping_ = false;
  Summary summary_;
};

}  // namespace

Summary run_coordinator(TaskGroup& task_group, const Settings& settings, const TrainOptions& options,
                        const Stopwatch& since_start, LocalDevices* given) {
  return Coordinator(task_group, settings, options, since_start, given).run();
}

}  // namespace gputrain
