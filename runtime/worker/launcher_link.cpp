#include "runtime/worker/launcher_link.hpp"

#include <fmt/format.h>
#include <poll.h>

#include <ctime>
#include <utility>

namespace gputrain {
namespace {

constexpr double seconds_between_heartbeats = 0.2;

// However the launcher ends, its end of the socket closes, unless a child that it forked still holds that.
// PR_SET_PDEATHSIG would fire when a thread does.
void leave_with_launcher(int control) {
  constexpr int poll_ms = 200;
  const pid_t launcher = getppid();
  pollfd closed{control, POLLRDHUP, 0};
  while (retrying([&] { return poll(&closed, 1, poll_ms); }) == 0 && getppid() == launcher) {
  }
  _exit(1);
}

// What is not one of our own errors comes from CUDA or its libraries.
Failure::Kind kind_of(const std::exception& error) {
  if (dynamic_cast<const PeerLost*>(&error) != nullptr) return Failure::consequence;
  if (dynamic_cast<const InputError*>(&error) != nullptr) return Failure::bad_input;
  const bool is_crash =
      dynamic_cast<const Crash*>(&error) != nullptr || dynamic_cast<const Error*>(&error) == nullptr;
  return is_crash ? Failure::crash : Failure::lasting;
}

}  // namespace

LauncherLink::LauncherLink(Channel control, const Group& group, WorkerStatus& status)
    : control_(std::move(control)),
      group_(group),
      status_(status),
      heartbeats_(seconds_between_heartbeats, [this] { send_heartbeat(); }) {
  std::thread(leave_with_launcher, control_.descriptor()).detach();
  send(Heartbeat{});
}

void LauncherLink::send(const Report& report) try {
  const std::lock_guard lock(sending_);
  control_.send(encode(report));
} catch (const PeerLost&) {
  _exit(1);
}

void LauncherLink::send_heartbeat() {
  // Where no GPU is awaited, which spins, a busy processor is progress too: in a library, a checksum or a
  // large copy.
  const Heartbeat::Activity activity = status_.activity;
  const bool works_on_host =
      activity == Heartbeat::starting || activity == Heartbeat::loading || activity == Heartbeat::saving;
  const std::clock_t earlier = std::exchange(cpu_time_, std::clock());
  if (works_on_host && !group_.is_waiting() && cpu_time_ - earlier > CLOCKS_PER_SEC / 100) ++status_.progress;
  send(Heartbeat{activity, status_.step, status_.progress + group_.exchanges(), group_.is_waiting(),
                 status_.stop.stop_requested()});
}

void LauncherLink::leave(const Report& last_report) {
  const auto* failure = std::get_if<Failure>(&last_report);
  const std::string words = failure != nullptr ? "error: " + failure->message
                                               : "done; the weights' CRC-32 is " +
                                                     std::get<Outcome>(last_report).weights_fingerprint;
  std::fputs((words + "\n").c_str(), stderr);  // which may be on a full disk
  send(last_report);
  _exit(failure != nullptr ? 1 : 0);
}

void LauncherLink::leave_after(const std::exception& error) { leave(Failure{error.what(), kind_of(error)}); }

}  // namespace gputrain
