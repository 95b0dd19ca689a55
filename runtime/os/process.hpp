// Child processes. They are exec'd, and nothing of the parent is changed to start them.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/base/files.hpp"
#include "runtime/base/posix.hpp"

namespace gputrain {

// A copy of this process's environment.
class Environment {
 public:
  Environment();

  Environment& with(const std::string& name, const std::string& value);
  Environment& with_default(const std::string& name, const std::string& value);
  Environment& without(const std::string& name);
  std::vector<std::string> entries() const;

 private:
  std::map<std::string, std::string> variables_;
};

struct Command {
  fs::path program;  // looked for on the PATH if it is only a name
  std::vector<std::string> arguments;
};

class Process {
 public:
  static constexpr int first_passed = 3;

  // Its stdout and stderr go to `output`, and `passed` become its descriptors from first_passed on.
  Process(const Command& command, const Environment& environment, int output,
          const std::vector<int>& passed = {});
  Process(Process&& other) noexcept : pid_(std::exchange(other.pid_, -1)) {}
  Process& operator=(Process&&) = delete;
  // Kills it if it is still there.
  ~Process();

  void send_signal(int number) const;
  // Returns how it ended, such as "was killed by signal 9 (Killed)".
  std::string wait();

 private:
  pid_t pid_ = -1;
};

// Empty if the program takes longer than that, in which case it is killed.
std::optional<std::string> output_of(const Command& command, const Environment& environment,
                                     double patience_s);

}  // namespace gputrain
