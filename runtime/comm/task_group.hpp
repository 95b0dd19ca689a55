// The connections between the tasks of a run. The coordinator, task 0, has one to each agent, and an agent
// has one to the coordinator. A run of a single task has none.
#pragma once

#include <poll.h>

#include <mutex>

#include "runtime/base/stopwatch.hpp"
#include "runtime/base/ticker.hpp"
#include "runtime/comm/messages.hpp"
#include "runtime/comm/rendezvous.hpp"

namespace gputrain {

class TaskGroup {
 public:
  struct Received {
    int task = 0;  // The sender.
    TaskMessage message;
  };

  // Makes the group of a run that has only this task.
  TaskGroup() = default;
  // Blocks until all tasks have connected. Throws StoppedBeforeStart if a stop is requested meanwhile.
  TaskGroup(TaskContext task, const std::optional<fs::path>& output_dir, double timeout_s,
            const TrainOptions& options);

  const TaskContext& task() const { return task_; }

  // Sends a message. A lost connection is not reported here, but by the next `poll_messages`.
  void send(int task, const TaskMessage& message);
  // Sends the run's result from the coordinator to every agent. It then waits briefly for them to disconnect,
  // since closing first could discard the result before they read it.
  void broadcast_result(const TaskResult& result);

  // Waits briefly for messages or for activity on `others`, whose revents it sets. Throws if a task has
  // failed, disconnected or timed out.
  std::vector<Received> poll_messages(std::span<pollfd> others = {});

  // These connect the agents' ranks to rank 0, and return one channel per rank. The coordinator calls
  // accept_ranks while each agent calls connect_ranks.
  std::map<int, Channel> accept_ranks(std::set<int> ranks);
  std::map<int, Channel> connect_ranks(const std::set<int>& ranks) const;

  bool has_lost_a_task() const { return has_lost_a_task_; }
  // Records a task's host name for error messages.
  void set_host_name(int task, const std::string& host) { connections_.at(task).host = host; }

 private:
  struct Connection {
    Channel channel;
    std::string host;
    double last_heard_s = 0;  // The time of the last message, on clock_.
    bool is_broken = false;   // True once a send has failed, perhaps halfway.
  };

  std::map<int, Channel> accept_agents(const fs::path& folder, const TrainOptions& options);
  Channel connect_to_coordinator(const fs::path& folder, const TrainOptions& options);
  std::string describe_task(int task) const;
  TaskMessage receive(int task);
  void send_to_all(const TaskMessage& message);

  TaskContext task_;
  double timeout_s_ = 0;
  std::optional<RendezvousServer> server_;  // Set only in the coordinator.
  RendezvousInfo server_info_;              // Set only in an agent.
  std::map<int, Connection> connections_;
  bool has_lost_a_task_ = false;
  WakingClock clock_;
  std::mutex send_mutex_;
  std::optional<Ticker> keep_alive_;
};

}  // namespace gputrain
