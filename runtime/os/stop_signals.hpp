// Turns the signals that ask a program to stop into a stop token. Only programs use it, never the library.
#pragma once

#include <csignal>
#include <stop_token>

namespace gputrain {

// SIGINT, SIGTERM, SIGUSR1, and SIGHUP unless that is ignored, as under nohup.
sigset_t stop_signal_set();

// Make it before any thread. It lasts for the rest of the process. A closed pipe or a limit on file sizes
// then makes a write fail, instead of killing the process.
class StopSignals {
 public:
  enum Patience { always_waits, second_interrupt_quits };

  explicit StopSignals(Patience patience);

  std::stop_token token() const { return source_.get_token(); }

 private:
  std::stop_source source_;
};

}  // namespace gputrain
