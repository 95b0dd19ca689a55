// Starts child processes with posix_spawn. The parent's environment, signal mask and descriptors are not
// changed.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/base/files.hpp"

namespace gputrain {

// An Environment starts as a copy of this process's variables, and can be edited for a child.
struct Environment {
  Environment();

  std::map<std::string, std::string> variables;
};

struct Command {
  fs::path program;  // A name without a slash is searched for on the PATH.
  std::vector<std::string> arguments;
};

class Process {
 public:
  static constexpr int first_passed = 3;

  // Starts the command. Its stdout and stderr go to the descriptor `output`. It receives `passed_fds` as
  // consecutive descriptors, starting at first_passed.
  Process(const Command& command, const Environment& environment, int output,
          const std::vector<int>& passed_fds = {});
  Process(Process&& other) noexcept : pid_(std::exchange(other.pid_, -1)) {}
  Process& operator=(Process&&) = delete;
  // Kills the child if it is still running.
  ~Process();

  void send_signal(int number) const;
  // Waits for the child, and returns how it ended, such as "was killed by signal 9 (Killed)".
  std::string wait();

 private:
  pid_t pid_ = -1;
};

// Runs a command and returns its stdout and stderr, or how it ended if it printed nothing. If it takes longer
// than `timeout_s`, kills it and returns nothing.
std::optional<std::string> output_of(const Command& command, const Environment& environment,
                                     double timeout_s);

}  // namespace gputrain
