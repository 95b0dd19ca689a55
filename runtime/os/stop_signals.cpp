#include "runtime/os/stop_signals.hpp"

#include <optional>
#include <thread>

#include "runtime/base/stopwatch.hpp"

namespace gputrain {
namespace {

// Ends the process by SIGINT's default action, so that a shell loop around the program ends too.
void terminate_by_sigint() {
  sigset_t interrupt;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  std::signal(SIGINT, SIG_DFL);
  pthread_sigmask(SIG_UNBLOCK, &interrupt, nullptr);
  std::raise(SIGINT);
}

void handle_signals(const sigset_t& signals, std::stop_source&& source, StopSignals::Policy policy) {
  // The `timeout` command signals both the program and its process group, so two signals this close together
  // count as one request.
  constexpr double same_request_s = 0.05;
  std::optional<Stopwatch> since_interrupt;
  for (int number = 0; sigwait(&signals, &number) == 0;) {
    source.request_stop();
    if (number != SIGINT || policy == StopSignals::always_waits) continue;
    if (since_interrupt && since_interrupt->seconds() > same_request_s) terminate_by_sigint();
    if (!since_interrupt) since_interrupt.emplace();
  }
}

}  // namespace

sigset_t stop_signal_set() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGUSR1}) sigaddset(&signals, number);
  struct sigaction hangup {};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);
  return signals;
}

StopSignals::StopSignals(Policy policy) {
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
  const sigset_t signals = stop_signal_set();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread(handle_signals, signals, source_, policy).detach();
}

}  // namespace gputrain
