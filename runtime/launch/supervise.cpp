#include "runtime/launch/supervise.hpp"

#include "runtime/base/meter.hpp"
#include "runtime/data/transformed.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/launch/watchdog.hpp"
#include "runtime/launch/workers.hpp"

namespace gputrain {
namespace {

class Supervisor {
 public:
  Supervisor(const Plan& plan, const SupervisorOptions& options)
      : plan_(plan),
        options_(options),
        watchdog_(plan, options.timeout_s),
        results_(plan.ranks.size()),
        running_(plan.world_size) {}

  std::vector<WorkerResult> run(TaskGroup& task_group, Workers& workers) {
    // A rank that only lost its peer may report before the rank that failed, so the real error gets a moment
    // to arrive.
    constexpr double root_cause_wait_s = 1;
    while (running_ > 0 && !(peer_lost_error_ && clock_.seconds() - peer_lost_at_ > root_cause_wait_s)) {
      if (options_.stop.stop_requested() || options_.should_pause()) workers.request_stop();
      std::vector<pollfd> sockets = workers.sockets();
      for (const TaskGroup::Received& received : task_group.poll_messages(sockets)) {
        const auto* forwarded = std::get_if<RankMessage>(&received.message);
        if (forwarded != nullptr && forwarded->attempt == options_.attempt) handle(*forwarded);
      }
      for (const RankMessage& message : workers.receive_messages(sockets)) handle(message);
      if (const auto hang = watchdog_.find_hang(clock_.seconds())) throw RankFailure(*hang);
    }
    if (peer_lost_error_) throw RankFailure({*peer_lost_error_});
    return std::move(results_);
  }

 private:
  void handle(const RankMessage& tagged) {
    if (const auto* heartbeat = std::get_if<Heartbeat>(&tagged.message))
      watchdog_.record_heartbeat(tagged.rank, *heartbeat, clock_.seconds());
    if (const auto* slow = std::get_if<SlowWork>(&tagged.message); slow != nullptr && on_slow_work())
      on_slow_work()(slow->text);
    const auto* result = std::get_if<WorkerResult>(&tagged.message);
    const auto* failure = std::get_if<WorkerFailure>(&tagged.message);
    if (result == nullptr && failure == nullptr) return options_.on_message(tagged.message);
    --running_;
    watchdog_.record_exit(tagged.rank, clock_.seconds());
    if (result != nullptr) results_.at(tagged.rank) = *result;
    if (failure != nullptr) handle_failure(tagged.rank, *failure);
  }

  void handle_failure(int rank, WorkerFailure failure) {
    if (failure.kind == WorkerFailure::disagreement) {
      const auto labels = transformed(failure.suspects, [&](int odd) { return label(plan_.ranks.at(odd)); });
      failure.message += (labels.empty() ? ", and no majority shows which is wrong"
                                         : ": the others outvote " + listed(labels, "and")) +
                         "\nnone of that was saved; suspect a GPU's memory or its link";
      throw RankFailure(failure);
    }
    failure.suspects = {rank};
    if (failure.kind == WorkerFailure::transient) throw RankFailure(failure);
    if (failure.kind == WorkerFailure::bad_input) throw InputError(failure.message);
    if (failure.kind == WorkerFailure::permanent) throw RunError(failure.message);
    if (peer_lost_error_) return;
    peer_lost_error_ = failure.message;
    peer_lost_at_ = clock_.seconds();
  }

  const Plan& plan_;
  const SupervisorOptions& options_;
  WakingClock clock_;
  Watchdog watchdog_;
  std::vector<WorkerResult> results_;
  int running_;
  std::optional<std::string> peer_lost_error_;
  double peer_lost_at_ = 0;
};

}  // namespace

std::vector<WorkerResult> run_workers(TaskGroup& task_group, const Plan& plan,
                                      const std::vector<WorkerSpec>& specs, const Dataset& dataset,
                                      const SupervisorOptions& options) {
  std::vector<StartWorkers> by_task(task_group.task().count, {options.attempt, plan.ranks.front().host});
  std::set<int> remote_ranks;
  for (const WorkerSpec& spec : specs) {
    by_task[spec.rank.task].specs.emplace_back(spec).job.is_stopped = options.stop.stop_requested();
    if (spec.rank.task > 0) remote_ranks.insert(spec.rank.rank);
  }
  for (int task = 1; task < task_group.task().count; ++task) task_group.send(task, by_task[task]);
  Workers workers(by_task.front().specs, dataset, task_group.accept_ranks(remote_ranks), options.timeout_s);
  return Supervisor(plan, options).run(task_group, workers);
}

}  // namespace gputrain
