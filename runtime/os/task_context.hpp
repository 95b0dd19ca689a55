// This process's place among the launchers of a run. Each of them is a task, and task 0 leads.
#pragma once

#include <gputrain/train.hpp>

#include "runtime/os/tcp.hpp"

namespace gputrain {

struct TaskContext {
  int count = 1, index = 0;
  std::string node = host_name();  // tells the run's nodes apart
  bool on_one_node = true;
  bool shares_output = false;  // with the other tasks, so that only the leader speaks
  std::string key;             // the same in all tasks of a launch
  std::optional<Address> rendezvous;

  bool leads() const { return index == 0; }

  // Throws InputError.
  static TaskContext find(const Tasks& asked);
};

}  // namespace gputrain
