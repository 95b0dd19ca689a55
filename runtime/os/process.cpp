#include "runtime/os/process.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "runtime/base/stopwatch.hpp"
#include "runtime/os/stop_signals.hpp"

namespace gputrain {
namespace {

// The descriptors and the signal mask with which posix_spawn starts a child.
class SpawnSetup {
 public:
  // In the child, `sources[i]` becomes descriptor i + 1, and stdin is /dev/null.
  explicit SpawnSetup(const std::vector<int>& sources) {
    const int end = static_cast<int>(sources.size()) + 1;
    // The sources are first duplicated above the target range. Otherwise one dup2 could overwrite the source
    // of a later one.
    for (const int source : sources)
      copies_.emplace_back(checked(fcntl(source, F_DUPFD_CLOEXEC, end), "copy a file descriptor"));
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    for (int target = 1; target < end; ++target)
      posix_spawn_file_actions_adddup2(&actions, copies_[target - 1].get(), target);
#if __GLIBC_PREREQ(2, 34)
    posix_spawn_file_actions_addclosefrom_np(&actions, end);
#endif
    // The stop signals are blocked in the child, so that one that arrives before the child can handle it
    // stays pending instead of killing it.
    const sigset_t blocked = stop_signal_set();
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &blocked);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  }

  ~SpawnSetup() {
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
  }

  posix_spawn_file_actions_t actions{};
  posix_spawnattr_t attributes{};

 private:
  std::vector<FileDescriptor> copies_;
};

// Returns a null-terminated array, as argv and envp must be.
std::vector<char*> to_c_strings(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  for (std::size_t i = 0; i < texts.size(); ++i) pointers[i] = texts[i].data();
  return pointers;
}

}  // namespace

Environment::Environment() {
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string text = *entry;
    const std::size_t equals = text.find('=');
    if (equals != std::string::npos) variables.try_emplace(text.substr(0, equals), text.substr(equals + 1));
  }
}

Process::Process(const Command& command, const Environment& environment, int output,
                 const std::vector<int>& passed_fds) {
  std::vector<int> sources{output, output};
  sources.insert(sources.end(), passed_fds.begin(), passed_fds.end());
  const SpawnSetup setup(sources);
  const std::string name = command.program.string();
  std::vector<std::string> words = command.arguments;
  words.insert(words.begin(), name);
  std::vector<std::string> entries;
  for (const auto& [key, value] : environment.variables) entries.push_back(fmt::format("{}={}", key, value));
  errno = posix_spawnp(&pid_, name.c_str(), &setup.actions, &setup.attributes, to_c_strings(words).data(),
                       to_c_strings(entries).data());
  if (errno != 0) throw RunError(fmt::format("cannot start {}: {}", name, errno_text()));
}

Process::~Process() {
  if (pid_ < 0) return;
  send_signal(SIGKILL);
  // The wait is limited, because a process that is stuck in the GPU driver may never exit, and must not hang
  // its parent.
  for (const Stopwatch waited; waitpid(pid_, nullptr, WNOHANG) == 0 && waited.seconds() < 10;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void Process::send_signal(int number) const {
  // A host program that reaps all of its children may have freed this PID for reuse, so waitid first checks
  // that it is still a child's.
  siginfo_t state{};
  if (pid_ > 0 && waitid(P_PID, pid_, &state, WEXITED | WNOHANG | WNOWAIT) == 0) kill(pid_, number);
}

std::string Process::wait() {
  int status = 0;
  const pid_t pid = std::exchange(pid_, -1);
  if (pid < 0 || retrying([&] { return waitpid(pid, &status, 0); }) < 0) return "ended";
  if (WIFSIGNALED(status))
    return fmt::format("was killed by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
  return fmt::format("exited with status {}", WEXITSTATUS(status));
}

std::optional<std::string> output_of(const Command& command, const Environment& environment,
                                     double timeout_s) {
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC), "create a pipe");
  const FileDescriptor read_end(ends[0]);
  Process process(command, environment, FileDescriptor(ends[1]).get());
  std::string output;
  std::array<char, 4096> chunk{};
  for (const Stopwatch waited; waited.seconds() < timeout_s;) {
    pollfd readable{read_end.get(), POLLIN, 0};
    if (poll(&readable, 1, 200) <= 0) continue;
    const ssize_t count = retrying([&] { return read(read_end.get(), chunk.data(), chunk.size()); });
    if (count <= 0) return output.empty() ? "it " + process.wait() : output;
    output.append(chunk.data(), count);
  }
  return std::nullopt;
}

}  // namespace gputrain
