// TaskContext describes this process's place in a run of several tasks. A task is one launcher process, which
// starts its own workers. Task 0 is the coordinator.
#pragma once

#include <gputrain/train.hpp>

#include "runtime/os/channel.hpp"

namespace gputrain {

struct TaskContext {
  int count = 1, index = 0;        // The number of tasks, and this task's index.
  std::string node = host_name();  // A name that is unique to this node within the run.
  bool on_one_node = true;         // True if all tasks are known to be on this node.
  bool shares_output = false;      // True if all tasks print to one place, so that only task 0 should print.
  std::string key;                 // Identifies the launch; the same in all of its tasks.
  std::optional<Address> rendezvous;  // The address at which task 0 listens, if the user gave one.

  bool leads() const { return index == 0; }

  // Builds the context from the user's options and the launcher's variables. Throws InputError.
  static TaskContext find(const Tasks& requested);
};

}  // namespace gputrain
