#include "runtime/worker/launcher_link.hpp"

#include <poll.h>
#include <sys/prctl.h>

#include <csignal>
#include <ctime>
#include <utility>

namespace gputrain {
namespace {

constexpr double heartbeat_interval_s = 0.2;

// Exits this process when the launcher ends. The launcher's socket then closes, unless a child that it forked
// still holds it, so the parent id is checked too. PR_SET_PDEATHSIG cannot do the killing, since it also
// fires when only the parent thread ends.
void exit_when_launcher_ends(int control) {
  constexpr int poll_ms = 200;
  const pid_t launcher = getppid();
  pollfd closed{control, POLLRDHUP, 0};
  while (retrying([&] { return poll(&closed, 1, poll_ms); }) == 0 && getppid() == launcher) {
  }
  _exit(1);
}

// An exception that is not a gputrain::Error comes from CUDA or its libraries, and may be transient.
WorkerFailure::Kind classify_error(const std::exception& error) {
  if (dynamic_cast<const PeerLost*>(&error) != nullptr) return WorkerFailure::peer_lost;
  if (dynamic_cast<const InputError*>(&error) != nullptr) return WorkerFailure::bad_input;
  const bool is_transient =
      dynamic_cast<const TransientError*>(&error) != nullptr || dynamic_cast<const Error*>(&error) == nullptr;
  return is_transient ? WorkerFailure::transient : WorkerFailure::permanent;
}

}  // namespace

LauncherLink::LauncherLink(Channel control, const Group& group, WorkerStatus& status)
    : control_(std::move(control)),
      group_(group),
      status_(status),
      heartbeats_(heartbeat_interval_s, [this] { send_heartbeat(); }) {
  prctl(PR_SET_PDEATHSIG, SIGCONT);  // A suspended worker must wake up to notice that it is alone.
  std::thread(exit_when_launcher_ends, control_.descriptor()).detach();
  send(Heartbeat{});
}

void LauncherLink::send(const WorkerMessage& message) try {
  const std::lock_guard lock(send_mutex_);
  send_worker_message(control_, message);
} catch (const PeerLost&) {
  _exit(1);
}

void LauncherLink::send_heartbeat() {
  // CPU time counts as progress in the phases that run on the host, which may spend long in a library, a
  // checksum or a large copy. In the other phases it does not, because waiting for a GPU spins.
  const Heartbeat::Activity activity = status_.activity;
  const bool works_on_host =
      activity == Heartbeat::starting || activity == Heartbeat::loading || activity == Heartbeat::saving;
  const std::clock_t earlier = std::exchange(cpu_time_, std::clock());
  if (works_on_host && !group_.is_waiting() && cpu_time_ - earlier > CLOCKS_PER_SEC / 100) ++status_.progress;
  try {
    if (const nn::Collective* collective = status_.collective;
        collective != nullptr && activity <= Heartbeat::training)
      collective->check_for_failure();
  } catch (const std::exception& error) {
    leave_after(error);
  }
  send(Heartbeat{activity, status_.step, status_.progress + group_.exchanges(), group_.is_waiting(),
                 status_.stop.stop_requested()});
}

void LauncherLink::leave(const WorkerMessage& last_message) {
  const auto* failure = std::get_if<WorkerFailure>(&last_message);
  std::string log_line = failure != nullptr ? "error: " + failure->message : "done";
  if (const auto* result = std::get_if<WorkerResult>(&last_message);
      result != nullptr && !result->weights_fingerprint.empty())
    log_line += "; the weights' CRC-32 is " + result->weights_fingerprint;
  std::fputs((log_line + "\n").c_str(), stderr);  // The log may be on a full disk, so errors are ignored.
  send(last_message);
  _exit(failure != nullptr ? 1 : 0);
}

void LauncherLink::leave_after(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr)
    leave(WorkerFailure{"the host is out of memory\nraise the limit, as of ulimit or Slurm's --mem",
                        WorkerFailure::permanent});
  leave(WorkerFailure{error.what(), classify_error(error), status_.activity});
}

}  // namespace gputrain
