#include "runtime/launch/agent.hpp"

#include <fmt/format.h>

#include <future>

#include "runtime/base/text.hpp"
#include "runtime/config/run_defaults.hpp"
#include "runtime/launch/workers.hpp"

namespace gputrain {
namespace {

class Agent {
 public:
  Agent(TaskGroup& task_group, const Settings& settings, bool with_data)
      : task_group_(task_group), settings_(settings) {
    auto selection = std::async(std::launch::async, select_local_devices, std::cref(settings),
                                std::cref(task_group.task()));
    const DataRequest request = with_data ? await_request() : DataRequest{};
    const Settings own =
        request.resumes() ? with_defaults_of_run(settings, request.resumed_config) : settings;
    if (with_data) dataset_ = load_dataset(own.data_job(request));
    local_ = selection.get();
    registration_ = {local_.devices, common_settings(own), dataset_ ? dataset_->properties : Properties{}};
    task_group_.send(0, registration_);
  }

  std::string run(const std::stop_token& stop) {
    for (;;) {
      if (workers_ && stop.stop_requested()) workers_->request_stop();
      std::vector<pollfd> sockets = workers_ ? workers_->sockets() : std::vector<pollfd>();
      const std::vector<TaskGroup::Received> inbox = task_group_.poll_messages(sockets);
      if (workers_) forward(workers_->receive_messages(sockets));
      for (const TaskGroup::Received& received : inbox) {
        if (const auto* result = std::get_if<TaskResult>(&received.message)) return result->text;
        if (const auto* request = std::get_if<StartWorkers>(&received.message)) start_workers(*request);
        if (const auto* recheck = std::get_if<Recheck>(&received.message)) choose_again(*recheck);
      }
    }
  }

 private:
  // Only the coordinator reads the weights and the run folder, which say how the data is to be prepared.
  DataRequest await_request() {
    for (;;) {
      for (const TaskGroup::Received& received : task_group_.poll_messages()) {
        if (const auto* request = std::get_if<DataRequest>(&received.message)) return *request;
      }
    }
  }

  void forward(std::vector<RankMessage> messages) {
    for (RankMessage& message : messages) {
      message.attempt = attempt_;
      task_group_.send(0, message);
    }
  }

  void choose_again(const Recheck& recheck) {
    workers_.reset();
    local_.replace_failed(recheck);
    registration_.devices = local_.devices;
    task_group_.send(0, registration_);
  }

  void start_workers(const StartWorkers& request) {
    workers_.reset();
    attempt_ = request.attempt;
    task_group_.set_host_name(0, request.coordinator_host);
    std::set<int> ranks;
    Plan local_plan;
    for (const WorkerSpec& spec : request.specs) {
      ranks.insert(spec.rank.rank);
      local_plan.ranks.push_back(spec.rank);
    }
    local_.claim_for(local_plan);
    if (ranks.empty()) return;
    workers_.emplace(request.specs, dataset_.value(), task_group_.connect_ranks(ranks),
                     settings_.train.timeout_s);
  }

  TaskGroup& task_group_;
  const Settings& settings_;
  std::optional<Dataset> dataset_;
  LocalDevices local_;
  TaskRegistration registration_;
  int attempt_ = 0;
  std::optional<Workers> workers_;
};

}  // namespace

// Device selection and data paths are left out, since they may differ between nodes.
Properties common_settings(const Settings& settings) {
  Keys local{"devices.gpus",  "devices.cpu",   "devices.exclude",
             "devices.pools", "devices.order", "data.stream"};
  for (const std::string& key : settings.data.keys.paths) local.push_back("data." + key);
  return without(settings.properties, local);
}

std::string run_agent(TaskGroup& task_group, const Settings& settings, const std::stop_token& stop,
                      bool with_data) try {
  return Agent(task_group, settings, with_data).run(stop);
} catch (const Relayed&) {
  throw;
} catch (const std::exception& error) {
  report_to_coordinator(task_group, error, settings.train.timeout_s);
  throw;
}

void report_to_coordinator(TaskGroup& task_group, const std::exception& error, double timeout_s) try {
  TaskResult result = TaskResult::of(error);
  result.text += fmt::format("\nreported by task {} on {}", task_group.task().index, printable(node_name()));
  task_group.send(0, result);
  for (const Stopwatch waited; waited.seconds() < timeout_s && !task_group.has_lost_a_task();)
    task_group.poll_messages();
} catch (const Relayed&) {
  throw;
} catch (const RunError&) {
  // The coordinator is unreachable, so the caller reports its own error.
}

std::vector<TaskDevices> gather_devices(TaskGroup& task_group, const TaskRegistration& own) {
  std::map<int, TaskRegistration> registrations{{0, own}};
  while (std::ssize(registrations) < task_group.task().count) {
    for (const TaskGroup::Received& received : task_group.poll_messages()) {
      const auto* registration = std::get_if<TaskRegistration>(&received.message);
      if (registration == nullptr) continue;
      registrations[received.task] = *registration;
      task_group.set_host_name(received.task, registration->devices.host);
    }
  }
  std::vector<TaskDevices> tasks;
  for (const auto& [task, registration] : registrations) {
    const std::string there = fmt::format("in task {}", task);
    std::string changes = differences(registration.settings, there, own.settings, "in task 0");
    const char* what = changes.empty() ? "other data" : "another config";
    if (changes.empty()) changes = differences(registration.data, there, own.data, "in task 0");
    if (!changes.empty()) {
      throw InputError(
          fmt::format("task {} on {} has {} than task 0\n{}\nmake them the same, or pass --standalone to "
                      "give each task a run of its own",
                      task, printable(registration.devices.host), what, changes));
    }
    tasks.push_back(registration.devices);
  }
  return tasks;
}

}  // namespace gputrain
