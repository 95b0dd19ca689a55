#include "runtime/os/stop_signals.hpp"

#include <optional>
#include <thread>

#include "runtime/base/files.hpp"
#include "runtime/base/stopwatch.hpp"

namespace gputrain {
namespace {

// Ends the process by the signal's default action, so that a shell loop around the program ends too.
void terminate_by(int number) {
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, number);
  std::signal(number, SIG_DFL);
  pthread_sigmask(SIG_UNBLOCK, &one, nullptr);
  std::raise(number);
}

void handle_signals(const sigset_t& signals, std::stop_source&& source, StopSignals::Policy policy) {
  // The `timeout` command signals both the program and its process group, so two signals this close together
  // count as one request.
  constexpr double same_request_s = 0.05;
  std::optional<Stopwatch> since_interrupt;
  for (int number = 0; sigwait(&signals, &number) == 0;) {
    source.request_stop();
    if (number != SIGINT || policy == StopSignals::always_waits) continue;
    if (since_interrupt && since_interrupt->seconds() > same_request_s) terminate_by(SIGINT);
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

void remove_staged_files_on_signals() {
  const sigset_t signals = stop_signal_set();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([signals] {
    int number = SIGTERM;
    sigwait(&signals, &number);
    staged_files().mutex.lock();  // It stays held, so that no other thread stages a further file.
    for (std::error_code ignored; const fs::path& path : staged_files().paths) fs::remove_all(path, ignored);
    terminate_by(number);
  }).detach();
}

}  // namespace gputrain
