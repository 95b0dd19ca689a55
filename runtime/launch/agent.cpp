#include "runtime/launch/agent.hpp"

#include <fmt/format.h>

#include <future>

#include "runtime/base/text.hpp"
#include "runtime/launch/workers.hpp"

namespace gputrain {
namespace {

class Follower {
 public:
  Follower(TaskGroup& task_group, const Settings& settings, bool with_data)
      : task_group_(task_group), settings_(settings) {
    auto selecting =
        std::async(std::launch::async, select_here, std::cref(settings), std::cref(task_group.task()));
    if (with_data) dataset_ = load_dataset(settings, std::nullopt);
    local_ = selecting.get();
    task_group_.send(
        0, Offer{local_.devices, common_settings(settings), dataset_ ? dataset_->properties : Properties{}});
  }

  std::string serve(const std::stop_token& stop) {
    for (;;) {
      if (workers_ && stop.stop_requested()) workers_->ask_to_stop();
      std::vector<pollfd> sockets = workers_ ? workers_->sockets() : std::vector<pollfd>();
      const std::vector<TaskGroup::Arrival> arrivals = task_group_.listen(sockets);
      if (workers_) relay(workers_->reports(sockets));
      for (const TaskGroup::Arrival& arrival : arrivals) {
        if (const auto* task_result = std::get_if<TaskResult>(&arrival.dispatch)) return task_result->text;
        if (const auto* attempt = std::get_if<Attempt>(&arrival.dispatch)) begin(*attempt);
      }
    }
  }

 private:
  void relay(std::vector<RankReport> reports) {
    for (RankReport& report : reports) {
      report.attempt = attempt_;
      task_group_.send(0, report);
    }
  }

  void begin(const Attempt& attempt) {
    workers_.reset();
    attempt_ = attempt.number;
    task_group_.name_host(0, attempt.leader_host);
    std::set<int> ranks;
    Plan local_plan;
    for (const WorkerOrder& order : attempt.orders) {
      ranks.insert(order.rank.rank);
      local_plan.ranks.push_back(order.rank);
    }
    local_.claim_for(local_plan, settings_.devices);
    workers_.emplace(attempt.orders, dataset_.value(), task_group_.connect_ranks(ranks),
                     settings_.train.timeout_s);
  }

  TaskGroup& task_group_;
  const Settings& settings_;
  std::optional<Dataset> dataset_;
  LocalDevices local_;
  int attempt_ = 0;
  std::optional<Workers> workers_;
};

}  // namespace

// Each node names its own devices, and may keep the data elsewhere.
Properties common_settings(const Settings& settings) {
  return without(settings.properties,
                 {"devices.gpus", "devices.cpu", "devices.exclude", "devices.pools", "devices.order",
                  "data.path", "data.stream", "data.train", "data.val"});
}

std::string follow(TaskGroup& task_group, const Settings& settings, const std::stop_token& stop,
                   bool with_data) try {
  return Follower(task_group, settings, with_data).serve(stop);
} catch (const Relayed&) {
  throw;
} catch (const std::exception& error) {
  report_to_leader(task_group, error, settings.train.timeout_s);
  throw;
}

void report_to_leader(TaskGroup& task_group, const std::exception& error, double patience_s) try {
  TaskResult task_result = TaskResult::of(error);
  task_result.text +=
      fmt::format("\nreported by task {} on {}", task_group.task().index, printable(node_name()));
  task_group.send(0, task_result);
  for (const Stopwatch waited; waited.seconds() < patience_s && !task_group.has_lost_a_task();)
    task_group.listen();
} catch (const Relayed&) {
  throw;
} catch (const RunError&) {
  // then this task has to speak for itself
}

std::vector<TaskDevices> gather_devices(TaskGroup& task_group, const Offer& own) {
  std::map<int, Offer> offers{{0, own}};
  while (std::ssize(offers) < task_group.task().count) {
    for (const TaskGroup::Arrival& arrival : task_group.listen()) {
      const auto* offer = std::get_if<Offer>(&arrival.dispatch);
      if (offer == nullptr) continue;
      offers[arrival.task] = *offer;
      task_group.name_host(arrival.task, offer->devices.host);
    }
  }
  std::vector<TaskDevices> tasks;
  for (const auto& [task, offer] : offers) {
    const std::string there = fmt::format("in task {}", task);
    std::string changes = differences(offer.settings, there, own.settings, "in task 0");
    const char* what = changes.empty() ? "other data" : "another config";
    if (changes.empty()) changes = differences(offer.data, there, own.data, "in task 0");
    if (!changes.empty()) {
      throw InputError(
          fmt::format("task {} on {} has {} than task 0\n{}\nmake them the same, or pass --standalone to "
                      "give each task a run of its own",
                      task, printable(offer.devices.host), what, changes));
    }
    tasks.push_back(offer.devices);
  }
  return tasks;
}

}  // namespace gputrain
