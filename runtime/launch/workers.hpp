// The worker processes of one task. None outlives this object.
#pragma once

#include "runtime/comm/task_group.hpp"
#include "runtime/os/process.hpp"

namespace gputrain {

class Workers {
 public:
  // `remote` has, by rank, this task's ends of the connections between rank 0 and the ranks of other tasks.
  Workers(const std::vector<WorkerOrder>& orders, const Dataset& dataset, std::map<int, Channel> remote,
          double timeout_s);
  Workers(const Workers&) = delete;
  ~Workers();

  // To poll, and then to pass to `reports`, in which a death is a Failure.
  std::vector<pollfd> sockets() const;
  std::vector<RankReport> reports(std::span<const pollfd> polled);

  void ask_to_stop();

 private:
  struct Worker {
    RankPlan rank;
    fs::path log;
    Channel control;
    Process process;
    bool has_ended = false;
  };

  void start(const WorkerOrder& order, std::vector<int> passed);
  static Report next_report(Worker& worker);

  std::vector<Worker> workers_;
  bool asked_to_stop_ = false;
};

}  // namespace gputrain
