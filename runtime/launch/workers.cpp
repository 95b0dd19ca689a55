#include "runtime/launch/workers.hpp"

#include <fcntl.h>

#include <csignal>
#include <utility>

#include "runtime/devices/gpu_names.hpp"
#include "runtime/os/helpers.hpp"

namespace gputrain {
namespace {

// Returns the last line that a worker has written to its log from `start` on, formatted to end an error
// message.
std::string last_log_line(const fs::path& log, std::uint64_t start) {
  constexpr std::uint64_t tail_bytes = 1 << 16;
  try {
    const InputFile file(log, "the log");
    const std::string tail =
        file.read_string(std::max(start, file.size() - std::min(file.size(), tail_bytes)), tail_bytes);
    const std::string line = split(trimmed(tail), '\n').back();
    return line.empty() ? "" : "\nthe last line of its log: " + printable(line.substr(0, 300));
  } catch (const InputError&) {
    return "";
  }
}

}  // namespace

Workers::Workers(const std::vector<WorkerSpec>& specs, const Dataset& dataset, std::map<int, Channel> remote,
                 double timeout_s) {
  const bool has_rank_0 = specs.front().rank.rank == 0;
  std::map<int, Channel> rank_0_ends;
  std::map<int, Channel> peer_ends;
  (has_rank_0 ? rank_0_ends : peer_ends) = std::move(remote);
  for (std::size_t rank = 1; has_rank_0 && rank < specs.size(); ++rank) {
    auto ends = Channel::make_pair();
    rank_0_ends.emplace(rank, std::move(ends.first));
    peer_ends.emplace(rank, std::move(ends.second));
  }
  for (const WorkerSpec& spec : specs) {
    std::vector<int> inherited_fds{dataset.samples.descriptor()};
    if (spec.rank.rank > 0) {
      inherited_fds.push_back(peer_ends.at(spec.rank.rank).descriptor());
    } else {
      for (const auto& end : rank_0_ends) inherited_fds.push_back(end.second.descriptor());
    }
    start(spec, std::move(inherited_fds));
  }
  for (std::size_t i = 0; i < specs.size(); ++i) {
    // Each task stores the samples in the way that its own memory allows.
    WorkerJob job = specs[i].job;
    job.data.storage = dataset.description.storage;
    job.data.layout.mode =
        dataset.description.mode_for(job.gpu ? std::optional(job.gpu->room_mib) : std::nullopt);
    try {
      workers_[i].control.set_patience(timeout_s);
      workers_[i].control.send(encode(job));
    } catch (const PeerLost&) {
      // receive_messages reports how the worker died.
    }
  }
}

// All workers are signalled before any is waited for, since each may take a while to release its GPU.
Workers::~Workers() {
  for (const Worker& worker : workers_) worker.process.send_signal(SIGKILL);
}

void Workers::start(const WorkerSpec& spec, std::vector<int> inherited_fds) {
  auto [launcher_end, worker_end] = Channel::make_pair();
  inherited_fds.insert(inherited_fds.begin(), worker_end.descriptor());
  Environment environment;
  for (const auto& [name, value] : spec.environment) environment.variables[name] = value;
  environment.variables.insert(spec.default_environment.begin(), spec.default_environment.end());
  const fs::path log = fs::path(spec.job.folder) / "logs" / fmt::format("rank-{}.log", spec.rank.rank);
  std::error_code ignored_error;
  fs::create_directories(log.parent_path(), ignored_error);
  const FileDescriptor output(
      checked(open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666), "create a rank's log"));
  const std::uint64_t log_start = FileStamp::of(output.get()).size;
  workers_.push_back({spec.rank, log, log_start, std::move(launcher_end),
                      Process(helper_command("gputrain-worker"), environment, output.get(), inherited_fds)});
}

std::vector<pollfd> Workers::sockets() const {
  std::vector<pollfd> sockets;
  sockets.reserve(workers_.size());
  for (const Worker& worker : workers_)
    sockets.push_back({worker.has_ended ? -1 : worker.control.descriptor(), POLLIN, 0});
  return sockets;
}

WorkerMessage Workers::receive_message(Worker& worker) try {
  WorkerMessage message = receive_worker_message(worker.control);
  if (auto* failure = std::get_if<WorkerFailure>(&message);
      failure != nullptr && failure->kind != WorkerFailure::disagreement)
    failure->message += "\nreported by " + label(worker.rank);
  return message;
} catch (const PeerLost&) {
  // The signal changes the exit status only of a worker that hung in the middle of a message.
  worker.process.send_signal(SIGKILL);
  const std::string end = worker.process.wait();
  return WorkerFailure{fmt::format("{} {}{}\nits log is {}", label(worker.rank), end,
                                   last_log_line(worker.log, worker.log_start), worker.log.string())};
}

std::vector<RankMessage> Workers::receive_messages(std::span<const pollfd> polled) {
  std::vector<RankMessage> messages;
  for (std::size_t i = 0; i < workers_.size(); ++i) {
    if (polled[i].revents == 0) continue;
    const WorkerMessage& message =
        messages.emplace_back(RankMessage{workers_[i].rank.rank, receive_message(workers_[i])}).message;
    workers_[i].has_ended =
        std::holds_alternative<WorkerFailure>(message) || std::holds_alternative<WorkerResult>(message);
  }
  return messages;
}

void Workers::request_stop() {
  if (std::exchange(stop_requested_, true)) return;
  for (const Worker& worker : workers_) worker.process.send_signal(SIGUSR1);
}

}  // namespace gputrain
