// Starts the worker processes of one task and receives their messages. The workers are killed when the
// Workers object is destroyed.
#pragma once

#include "runtime/comm/task_group.hpp"
#include "runtime/os/process.hpp"

namespace gputrain {

class Workers {
 public:
  // `remote` holds this task's ends of the connections between rank 0 and the agents' ranks, keyed by the
  // rank that is not 0.
  Workers(const std::vector<WorkerSpec>& specs, const Dataset& dataset, std::map<int, Channel> remote,
          double timeout_s);
  Workers(const Workers&) = delete;
  ~Workers();

  // The caller polls `sockets()` and passes the result to `receive_messages`. A worker that has died yields a
  // WorkerFailure.
  std::vector<pollfd> sockets() const;
  std::vector<RankMessage> receive_messages(std::span<const pollfd> polled);

  // Asks the workers to stop at a common step and save a checkpoint.
  void request_stop();

 private:
  struct Worker {
    RankPlan rank;
    fs::path log;
    std::uint64_t log_start = 0;  // What comes before this offset is from earlier attempts.
    Channel control;              // The socket for the job and the worker's messages.
    Process process;
    bool has_ended = false;
  };

  void start(const WorkerSpec& spec, std::vector<int> inherited_fds);
  static WorkerMessage receive_message(Worker& worker);

  std::vector<Worker> workers_;
  bool stop_requested_ = false;
};

}  // namespace gputrain
