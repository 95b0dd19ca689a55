#include "runtime/comm/task_group.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "runtime/base/text.hpp"
#include "runtime/run/folder_rules.hpp"

namespace gputrain {
namespace {

constexpr double keep_alive_interval_s = 0.25;

// Returns a callback that throws on a stop request or at the timeout. Before the timeout, it reports once
// what the task is waiting for.
WaitCallback make_wait_callback(double timeout_s, const TrainOptions& options,
                                const std::function<std::string()>& problem) {
  constexpr double seconds_before_note = 15;
  return [=, &options, has_reported = false](double waited) mutable {
    if (options.stop.stop_requested()) throw StoppedBeforeStart();
    if (waited > timeout_s)
      throw RunError(fmt::format("after {} (train.timeout), {}", human_duration(timeout_s), problem()));
    if (waited > seconds_before_note && !std::exchange(has_reported, true) && options.on_event)
      options.on_event(Note{"still waiting: " + problem()});
  };
}

std::string shared_folder_hint(const fs::path& folder) {
  return fmt::format(
      "all nodes must share the folder {}; without one, use --rendezvous and the same GPUTRAIN_TOKEN on each",
      folder.string());
}

}  // namespace

TaskGroup::TaskGroup(TaskContext task, const std::optional<fs::path>& output_dir, double timeout_s,
                     const TrainOptions& options)
    : task_(std::move(task)), timeout_s_(timeout_s) {
  if (task_.count == 1) return;
  const fs::path folder = output_dir.value_or(fs::absolute(default_parent_folder));
  if (task_.leads()) {
    for (auto& agent : accept_agents(folder, options))
      connections_.emplace(agent.first, Connection{std::move(agent.second)});
  } else {
    connections_.emplace(0, Connection{connect_to_coordinator(folder, options)});
  }
  for (const auto& connection : connections_) connection.second.channel.set_patience(timeout_s_);
  keep_alive_.emplace(keep_alive_interval_s, [this] { send_to_all(KeepAlive{}); });
}

std::map<int, Channel> TaskGroup::accept_agents(const fs::path& folder, const TrainOptions& options) {
  const std::optional<RendezvousInfo> preset = RendezvousInfo::from_environment(task_);
  server_.emplace(task_, preset.value_or(RendezvousInfo::with_random_token()));
  std::optional<RendezvousFile> file;
  if (!preset) file.emplace(rendezvous_file_path(folder, task_), server_->info());
  std::set<int> missing;
  for (int task = 1; task < task_.count; ++task) missing.insert(task);
  return server_->accept_peers(
      missing, make_wait_callback(timeout_s_, options, [&] {
        return fmt::format(
            "{} of {} did not come: number {}\nsee whether it failed to start\nstart gputrain in every "
            "task, or pass --standalone for a run of this one alone\n{}\nno firewall may block {}",
            counted(std::ssize(missing), "task"), task_.count, fmt::join(missing, ", "),
            preset ? "all need the same GPUTRAIN_TOKEN" : shared_folder_hint(folder),
            server_->info().addresses.front().text());
      }));
}

Channel TaskGroup::connect_to_coordinator(const fs::path& folder, const TrainOptions& options) {
  const std::optional<RendezvousInfo> preset = RendezvousInfo::from_environment(task_);
  const fs::path file = preset ? fs::path() : rendezvous_file_path(folder, task_);
  // When tasks share one log, only the first agent says that it is waiting.
  const TrainOptions own_options{
      .on_event = task_.shares_output && task_.index > 1 ? nullptr : options.on_event, .stop = options.stop};
  const WaitCallback on_wait = make_wait_callback(timeout_s_, own_options, [&] {
    if (server_info_.addresses.empty())
      return fmt::format("task {} on {} found no sign of task 0\n{}", task_.index, host_name(),
                         shared_folder_hint(folder));
    return fmt::format(
        "task {} on {} could not reach task 0 at {}\nstart it, and check that no firewall blocks that "
        "address",
        task_.index, host_name(), printable(server_info_.addresses.front().text()));
  });
  for (const Stopwatch waited;; std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    server_info_ = preset ? *preset : RendezvousInfo::read(file).value_or(RendezvousInfo{});
    if (std::optional<Channel> coordinator = connect_to_rendezvous(server_info_, task_.index, task_.count)) {
      // An agent waits longer than the coordinator, whose error can name the missing tasks.
      wait_until_accepted(*coordinator, make_wait_callback(timeout_s_ + 2, {.stop = options.stop}, [] {
        return "task 0 had still not answered\nsee its output";
      }));
      return std::move(*coordinator);
    }
    on_wait(waited.seconds());
  }
}

void TaskGroup::send(int task, const TaskMessage& message) {
  const Json encoded = encode(message);
  const std::lock_guard lock(send_mutex_);
  Connection& connection = connections_.at(task);
  try {
    if (!connection.is_broken) connection.channel.send(encoded);
  } catch (const PeerLost&) {
    connection.is_broken = true;
  }
}

void TaskGroup::send_to_all(const TaskMessage& message) {
  for (const auto& connection : connections_) send(connection.first, message);
}

void TaskGroup::broadcast_result(const TaskResult& result) {
  keep_alive_.reset();
  send_to_all(result);
  constexpr double linger_s = 1;
  const Stopwatch waited;
  for (const auto& connection : connections_) {
    pollfd closed{connection.second.channel.descriptor(), POLLRDHUP, 0};
    if (!has_lost_a_task_)
      poll(&closed, 1, static_cast<int>(1000 * std::max(0.0, linger_s - waited.seconds())));
  }
}

std::string TaskGroup::describe_task(int task) const {
  const std::string& host = connections_.at(task).host;
  return fmt::format("task {}{}", task, host.empty() ? "" : " on " + printable(host));
}

TaskMessage TaskGroup::receive(int task) try {
  TaskMessage message = decode_task_message(connections_.at(task).channel.receive());
  if (auto* result = std::get_if<TaskResult>(&message)) {
    if (!task_.leads()) result->throw_as_relayed();
    result->throw_as_own();
  }
  return message;
} catch (const PeerLost&) {
  has_lost_a_task_ = true;
  throw RunError(fmt::format("{} ended or lost its connection\nsee its output, and whether its node is up",
                             describe_task(task)));
} catch (const Json::exception&) {
  throw InputError(
      fmt::format("{} runs another build of gputrain\nuse one build on all nodes", describe_task(task)));
}

std::vector<TaskGroup::Received> TaskGroup::poll_messages(std::span<pollfd> others) {
  std::vector<pollfd> sockets(others.begin(), others.end());
  for (const auto& connection : connections_)
    sockets.push_back({connection.second.channel.descriptor(), POLLIN, 0});
  poll(sockets.data(), sockets.size(), 50);
  std::copy_n(sockets.begin(), others.size(), others.begin());

  const double now = clock_.seconds();
  std::vector<Received> received;
  auto socket = sockets.begin() + std::ssize(others);
  for (auto& [task, connection] : connections_) {
    if ((socket++)->revents != 0) {
      received.push_back({task, receive(task)});
      connection.last_heard_s = now;
    } else if (now - connection.last_heard_s > timeout_s_) {
      has_lost_a_task_ = true;
      throw RunError(fmt::format(
          "{} stopped answering for {} (train.timeout)\ncheck the network, and whether its node is up",
          describe_task(task), human_duration(timeout_s_)));
    }
  }
  return received;
}

std::map<int, Channel> TaskGroup::accept_ranks(std::set<int> ranks) {
  if (ranks.empty()) return {};
  return server_->accept_peers(ranks, [&](double waited) {
    for (const auto& [task, connection] : connections_) {
      // An agent has disconnected. `receive` throws at its error message or at the end of the stream.
      for (pollfd closed{connection.channel.descriptor(), POLLRDHUP, 0}; poll(&closed, 1, 0) > 0;)
        receive(task);
    }
    if (waited > timeout_s_)
      throw RunError(fmt::format(
          "rank {} did not connect within train.timeout\ncheck the network, and whether its node is up",
          *ranks.begin()));
  });
}

std::map<int, Channel> TaskGroup::connect_ranks(const std::set<int>& ranks) const {
  const std::string problem =
      "cannot connect this task's ranks to task 0\ncheck the network, and whether its node is up";
  std::map<int, Channel> channels;
  for (const int rank : ranks) {
    std::optional<Channel> channel = connect_to_rendezvous(server_info_, rank, task_.count);
    if (!channel) throw RunError(problem);
    channels.emplace(rank, std::move(*channel));
  }
  for (const auto& channel : channels) {
    wait_until_accepted(channel.second, [&](double waited) {
      if (waited > timeout_s_ + 2) throw RunError(problem);
    });
    channel.second.set_patience(0);
  }
  return channels;
}

}  // namespace gputrain
