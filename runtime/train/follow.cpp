#include "runtime/train/follow.hpp"

#include <fmt/format.h>

#include <future>

#include "runtime/launch/workers.hpp"
#include "runtime/support/text.hpp"

namespace gputrain {
namespace {

class Follower {
 public:
  Follower(Team& team, const Settings& settings, bool with_data) : team_(team), settings_(settings) {
    auto selecting = std::async(std::launch::async, select_here, std::cref(settings), std::cref(team.task()));
    if (with_data) dataset_ = load_dataset(settings, std::nullopt);
    local_ = selecting.get();
    team_.send(0, Offer{local_.devices, common_settings(settings), dataset_ ? dataset_->facts : Facts{}});
  }

  std::string serve(const std::stop_token& stop) {
    for (;;) {
      if (workers_ && stop.stop_requested()) workers_->ask_to_stop();
      std::vector<pollfd> sockets = workers_ ? workers_->sockets() : std::vector<pollfd>();
      const std::vector<Team::Arrival> arrivals = team_.listen(sockets);
      if (workers_) relay(workers_->reports(sockets));
      for (const Team::Arrival& arrival : arrivals) {
        if (const auto* verdict = std::get_if<Verdict>(&arrival.dispatch)) return verdict->text;
        if (const auto* attempt = std::get_if<Attempt>(&arrival.dispatch)) begin(*attempt);
      }
    }
  }

 private:
  void relay(std::vector<RankReport> reports) {
    for (RankReport& report : reports) {
      report.attempt = attempt_;
      team_.send(0, report);
    }
  }

  void begin(const Attempt& attempt) {
    workers_.reset();
    attempt_ = attempt.number;
    team_.name_host(0, attempt.leader_host);
    std::set<int> ranks;
    for (const WorkerOrder& order : attempt.orders) ranks.insert(order.rank.rank);
    local_.claim_for(attempt.orders, settings_.devices);
    workers_.emplace(attempt.orders, dataset_.value(), team_.connect_ranks(ranks), settings_.train.timeout_s);
  }

  Team& team_;
  const Settings& settings_;
  std::optional<Dataset> dataset_;
  LocalDevices local_;
  int attempt_ = 0;
  std::optional<Workers> workers_;
};

}  // namespace

// Each node names its own devices, and may keep the data elsewhere.
Facts common_settings(const Settings& settings) {
  return without(settings.facts, {"devices.gpus", "devices.cpu", "devices.exclude", "devices.pools",
                                  "devices.order", "data.path", "data.stream", "data.train", "data.val"});
}

std::string follow(Team& team, const Settings& settings, const std::stop_token& stop, bool with_data) try {
  return Follower(team, settings, with_data).serve(stop);
} catch (const Relayed&) {
  throw;
} catch (const std::exception& error) {
  report_to_leader(team, error, settings.train.timeout_s);
  throw;
}

void report_to_leader(Team& team, const std::exception& error, double patience_s) try {
  Verdict verdict = Verdict::of(error);
  verdict.text += fmt::format("\nreported by task {} on {}", team.task().index, printable(node_name()));
  team.send(0, verdict);
  for (const Stopwatch waited; waited.seconds() < patience_s && !team.has_lost_a_task();) team.listen();
} catch (const Relayed&) {
  throw;
} catch (const RunError&) {
  // then this task has to speak for itself
}

std::vector<TaskDevices> gather_devices(Team& team, const Offer& own) {
  std::map<int, Offer> offers{{0, own}};
  while (std::ssize(offers) < team.task().count) {
    for (const Team::Arrival& arrival : team.listen()) {
      const auto* offer = std::get_if<Offer>(&arrival.dispatch);
      if (offer == nullptr) continue;
      offers[arrival.task] = *offer;
      team.name_host(arrival.task, offer->devices.host);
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
