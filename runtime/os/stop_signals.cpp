#include "runtime/os/stop_signals.hpp"

#include <optional>
#include <thread>

#include "runtime/base/stopwatch.hpp"

namespace gputrain {
namespace {

// As if there were no handler, so that a shell's loop around the program ends too.
void die_of_interrupt() {
  sigset_t interrupt;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  std::signal(SIGINT, SIG_DFL);
  pthread_sigmask(SIG_UNBLOCK, &interrupt, nullptr);
  std::raise(SIGINT);
}

void await_signals(const sigset_t& signals, std::stop_source&& source, StopSignals::Patience patience) {
  // `timeout` signals both the program and its group, which is still one request.
  constexpr double same_request_s = 0.05;
  std::optional<Stopwatch> since_interrupt;
  for (int number = 0; sigwait(&signals, &number) == 0;) {
    source.request_stop();
    if (number != SIGINT || patience == StopSignals::always_waits) continue;
    if (since_interrupt && since_interrupt->seconds() > same_request_s) die_of_interrupt();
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

StopSignals::StopSignals(Patience patience) {
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
  const sigset_t signals = stop_signal_set();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread(await_signals, signals, source_, patience).detach();
}

}  // namespace gputrain
