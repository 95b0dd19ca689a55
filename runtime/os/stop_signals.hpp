// Turns the signals that ask a program to stop into a stop token. Only gputrain's executables install this
// handling; the library never does.
#pragma once

#include <csignal>
#include <stop_token>

namespace gputrain {

// Returns SIGINT, SIGTERM and SIGUSR1, and also SIGHUP unless it is ignored, as under nohup.
sigset_t stop_signal_set();

// Construct StopSignals before starting any thread. Its handling lasts until the process exits. It also
// ignores SIGPIPE and SIGXFSZ, so that a closed pipe or a file size limit makes a write fail instead of
// killing the process.
class StopSignals {
 public:
  enum Policy {
    always_waits,           // Every signal only requests a stop.
    second_interrupt_quits  // A second SIGINT ends the process at once.
  };

  explicit StopSignals(Policy policy);

  std::stop_token token() const { return source_.get_token(); }

 private:
  std::stop_source source_;
};

// Lets the same signals end the process as usual, but only after it has removed the files that it was
// staging. It must be called before any thread is started.
void remove_staged_files_on_signals();

}  // namespace gputrain
