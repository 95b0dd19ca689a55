// The tasks of a run once they have met: the leader has a line to each other one. A lone process is a team of
// one.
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
  struct Arrival {
    int task = 0;
    Dispatch dispatch;
  };

  TaskGroup() = default;
  // Waits for the others. Throws StoppedBeforeStart too.
  TaskGroup(TaskContext task, const std::optional<fs::path>& output_dir, double timeout_s,
            const TrainOptions& options);

  const TaskContext& task() const { return task_; }

  // It does not fail: a task that is lost shows in `listen`.
  void send(int task, const Dispatch& dispatch);
  // For the leader. It waits a moment for the others to hang up, since closing first could discard the
  // verdict unread.
  void conclude(const TaskResult& task_result);

  // Waits a moment for them or for `others`, whose revents it sets. Throws if a task has failed, gone or
  // fallen silent.
  std::vector<Arrival> listen(std::span<pollfd> others = {});

  // Connections from the other tasks' ranks to rank 0: the leader's ends, and one rank's.
  std::map<int, Channel> admit_ranks(std::set<int> ranks);
  std::map<int, Channel> connect_ranks(const std::set<int>& ranks) const;

  bool has_lost_a_task() const { return has_lost_a_task_; }
  void name_host(int task, const std::string& host) { lines_.at(task).host = host; }

 private:
  struct Line {
    Channel channel;
    std::string host;
    double heard_at = 0;
    bool is_broken = false;  // a send failed, perhaps halfway
  };

  std::map<int, Channel> receive_followers(const fs::path& folder, const TrainOptions& options);
  Channel find_leader(const fs::path& folder, const TrainOptions& options);
  std::string name_of(int task) const;
  Dispatch receive(int task);
  void send_to_all(const Dispatch& dispatch);

  TaskContext task_;
  double timeout_s_ = 0;
  std::optional<RendezvousServer> door_;  // the leader's
  RendezvousInfo invitation_;             // a follower's
  std::map<int, Line> lines_;
  bool has_lost_a_task_ = false;
  WakingClock clock_;
  std::mutex sending_;
  std::optional<Ticker> keep_alive_;
};

}  // namespace gputrain
