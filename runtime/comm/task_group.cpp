#include "runtime/comm/task_group.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "runtime/base/text.hpp"
#include "runtime/run/folder_rules.hpp"

namespace gputrain {
namespace {

constexpr double seconds_between_keep_alives = 0.25;

// Gives up on a stop or at the timeout, and says once before that what it is waiting for.
WhileWaiting patience(double timeout_s, const TrainOptions& options,
                      const std::function<std::string()>& problem) {
  constexpr double seconds_before_note = 15;
  return [=, &options, has_told = false](double waited) mutable {
    if (options.stop.stop_requested()) throw StoppedBeforeStart();
    if (waited > timeout_s)
      throw RunError(fmt::format("after {} (train.timeout), {}", human_duration(timeout_s), problem()));
    if (waited > seconds_before_note && !std::exchange(has_told, true) && options.on_event)
      options.on_event(Note{"still waiting: " + problem()});
  };
}

std::string unshared_folder(const fs::path& folder) {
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
    for (auto& follower : receive_followers(folder, options))
      lines_.emplace(follower.first, Line{std::move(follower.second)});
  } else {
    lines_.emplace(0, Line{find_leader(folder, options)});
  }
  for (const auto& line : lines_) line.second.channel.set_patience(timeout_s_);
  keep_alive_.emplace(seconds_between_keep_alives, [this] { send_to_all(KeepAlive{}); });
}

std::map<int, Channel> TaskGroup::receive_followers(const fs::path& folder, const TrainOptions& options) {
  const std::optional<RendezvousInfo> agreed = RendezvousInfo::agreed_beforehand(task_);
  door_.emplace(task_, agreed.value_or(RendezvousInfo::with_random_token()));
  std::optional<PostedInvitation> posted;
  if (!agreed) posted.emplace(invitation_path(folder, task_), door_->invitation());
  std::set<int> missing;
  for (int task = 1; task < task_.count; ++task) missing.insert(task);
  return door_->admit(missing, patience(timeout_s_, options, [&] {
                        return fmt::format(
                            "{} of {} did not come: number {}\nsee whether it failed to start\nstart "
                            "gputrain in every task, or pass "
                            "--standalone for a run of this one alone\n{}\n"
                            "no firewall may block {}",
                            counted(std::ssize(missing), "task"), task_.count, fmt::join(missing, ", "),
                            agreed ? "all need the same GPUTRAIN_TOKEN" : unshared_folder(folder),
                            door_->invitation().addresses.front().text());
                      }));
}

Channel TaskGroup::find_leader(const fs::path& folder, const TrainOptions& options) {
  const std::optional<RendezvousInfo> agreed = RendezvousInfo::agreed_beforehand(task_);
  const fs::path file = agreed ? fs::path() : invitation_path(folder, task_);
  // One voice is enough in a shared log.
  const TrainOptions own{.on_event = task_.shares_output && task_.index > 1 ? nullptr : options.on_event,
                         .stop = options.stop};
  const WhileWaiting while_searching = patience(timeout_s_, own, [&] {
    if (invitation_.addresses.empty())
      return fmt::format("task {} on {} found no sign of task 0\n{}", task_.index, host_name(),
                         unshared_folder(folder));
    return fmt::format(
        "task {} on {} could not reach task 0 at {}\nstart it, and check that no firewall blocks that "
        "address",
        task_.index, host_name(), printable(invitation_.addresses.front().text()));
  });
  for (const Stopwatch waited;; std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    invitation_ = agreed ? *agreed : RendezvousInfo::read(file).value_or(RendezvousInfo{});
    if (std::optional<Channel> leader = knock(invitation_, task_.index, task_.count)) {
      // Longer than the leader waits, since it knows who is missing.
      await_admission(*leader, patience(timeout_s_ + 2, {.stop = options.stop},
                                        [] { return "task 0 had still not answered\nsee its output"; }));
      return std::move(*leader);
    }
    while_searching(waited.seconds());
  }
}

void TaskGroup::send(int task, const Dispatch& dispatch) {
  const Json message = encode(dispatch);
  const std::lock_guard lock(sending_);
  Line& line = lines_.at(task);
  try {
    if (!line.is_broken) line.channel.send(message);
  } catch (const PeerLost&) {
    line.is_broken = true;
  }
}

void TaskGroup::send_to_all(const Dispatch& dispatch) {
  for (const auto& line : lines_) send(line.first, dispatch);
}

void TaskGroup::conclude(const TaskResult& task_result) {
  keep_alive_.reset();
  send_to_all(task_result);
  constexpr double patience_s = 1;
  const Stopwatch waited;
  for (const auto& line : lines_) {
    pollfd closed{line.second.channel.descriptor(), POLLRDHUP, 0};
    if (!has_lost_a_task_)
      poll(&closed, 1, static_cast<int>(1000 * std::max(0.0, patience_s - waited.seconds())));
  }
}

std::string TaskGroup::name_of(int task) const {
  const std::string& host = lines_.at(task).host;
  return fmt::format("task {}{}", task, host.empty() ? "" : " on " + printable(host));
}

Dispatch TaskGroup::receive(int task) try {
  Dispatch dispatch = decode_dispatch(lines_.at(task).channel.receive());
  if (auto* task_result = std::get_if<TaskResult>(&dispatch)) {
    if (!task_.leads()) task_result->throw_as_relayed();
    task_result->throw_as_own();
  }
  return dispatch;
} catch (const PeerLost&) {
  has_lost_a_task_ = true;
  throw RunError(fmt::format("{} ended or lost its connection\nsee its output, and whether its node is up",
                             name_of(task)));
} catch (const Json::exception&) {
  throw InputError(
      fmt::format("{} runs another build of gputrain\nuse one build on all nodes", name_of(task)));
}

std::vector<TaskGroup::Arrival> TaskGroup::listen(std::span<pollfd> others) {
  std::vector<pollfd> sockets(others.begin(), others.end());
  for (const auto& line : lines_) sockets.push_back({line.second.channel.descriptor(), POLLIN, 0});
  poll(sockets.data(), sockets.size(), 50);
  std::copy_n(sockets.begin(), others.size(), others.begin());

  const double now = clock_.seconds();
  std::vector<Arrival> arrivals;
  auto socket = sockets.begin() + std::ssize(others);
  for (auto& [task, line] : lines_) {
    if ((socket++)->revents != 0) {
      arrivals.push_back({task, receive(task)});
      line.heard_at = now;
    } else if (now - line.heard_at > timeout_s_) {
      has_lost_a_task_ = true;
      throw RunError(fmt::format(
          "{} stopped answering for {} (train.timeout)\ncheck the network, and whether its node is up",
          name_of(task), human_duration(timeout_s_)));
    }
  }
  return arrivals;
}

std::map<int, Channel> TaskGroup::admit_ranks(std::set<int> ranks) {
  if (ranks.empty()) return {};
  return door_->admit(ranks, [&](double waited) {
    for (const auto& [task, line] : lines_) {
      // Reading on to its last words, or to the end, throws.
      for (pollfd closed{line.channel.descriptor(), POLLRDHUP, 0}; poll(&closed, 1, 0) > 0;) receive(task);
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
    std::optional<Channel> channel = knock(invitation_, rank, task_.count);
    if (!channel) throw RunError(problem);
    channels.emplace(rank, std::move(*channel));
  }
  for (const auto& channel : channels) {
    await_admission(channel.second, [&](double waited) {
      if (waited > timeout_s_ + 2) throw RunError(problem);
    });
    channel.second.set_patience(0);
  }
  return channels;
}

}  // namespace gputrain
