#include "runtime/launch/supervise.hpp"

#include "runtime/launch/watchdog.hpp"
#include "runtime/launch/workers.hpp"

namespace gputrain {
namespace {

class Supervisor {
 public:
  Supervisor(const Plan& plan, const Supervision& supervision)
      : supervision_(supervision),
        watchdog_(plan, supervision.timeout_s),
        outcomes_(plan.ranks.size()),
        running_(plan.world_size) {}

  std::vector<Outcome> watch(TaskGroup& task_group, Workers& workers) {
    // A rank that merely lost its peer may be heard first, so the cause gets a moment to arrive.
    constexpr double wait_for_cause_s = 1;
    while (running_ > 0 && !(consequence_ && clock_.seconds() - consequence_at_ > wait_for_cause_s)) {
      if (supervision_.stop.stop_requested()) workers.ask_to_stop();
      std::vector<pollfd> sockets = workers.sockets();
      for (const TaskGroup::Arrival& arrival : task_group.listen(sockets)) {
        const auto* relayed = std::get_if<RankReport>(&arrival.dispatch);
        if (relayed != nullptr && relayed->attempt == supervision_.attempt) take(*relayed);
      }
      for (const RankReport& report : workers.reports(sockets)) take(report);
      if (const auto hang = watchdog_.find_hang(clock_.seconds())) throw Crash(*hang);
    }
    if (consequence_) throw Crash(*consequence_);
    return std::move(outcomes_);
  }

 private:
  void take(const RankReport& from) {
    if (const auto* heartbeat = std::get_if<Heartbeat>(&from.report))
      watchdog_.hear(from.rank, *heartbeat, clock_.seconds());
    const auto* outcome = std::get_if<Outcome>(&from.report);
    const auto* failure = std::get_if<Failure>(&from.report);
    if (outcome == nullptr && failure == nullptr) return supervision_.on_report(from.report);
    --running_;
    watchdog_.release(from.rank, clock_.seconds());
    if (outcome != nullptr) outcomes_.at(from.rank) = *outcome;
    if (failure != nullptr) fail(*failure);
  }

  void fail(const Failure& failure) {
    if (failure.kind == Failure::crash) throw Crash(failure.message);
    if (failure.kind == Failure::bad_input) throw InputError(failure.message);
    if (failure.kind == Failure::lasting) throw RunError(failure.message);
    if (consequence_) return;
    consequence_ = failure.message;
    consequence_at_ = clock_.seconds();
  }

  const Supervision& supervision_;
  WakingClock clock_;
  Watchdog watchdog_;
  std::vector<Outcome> outcomes_;
  int running_;
  std::optional<std::string> consequence_;
  double consequence_at_ = 0;
};

}  // namespace

std::vector<Outcome> run_workers(TaskGroup& task_group, const Plan& plan,
                                 const std::vector<WorkerOrder>& orders, const Dataset& dataset,
                                 const Supervision& supervision) {
  std::vector<Attempt> by_task(task_group.task().count, {supervision.attempt, plan.ranks.front().host});
  std::set<int> remote_ranks;
  for (const WorkerOrder& order : orders) {
    by_task[order.rank.task].orders.push_back(order);
    if (order.rank.task > 0) remote_ranks.insert(order.rank.rank);
  }
  for (int task = 1; task < task_group.task().count; ++task) task_group.send(task, by_task[task]);
  Workers workers(by_task.front().orders, dataset, task_group.admit_ranks(remote_ranks),
                  supervision.timeout_s);
  return Supervisor(plan, supervision).watch(task_group, workers);
}

}  // namespace gputrain
