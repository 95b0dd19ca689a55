#include "runtime/launch/workers.hpp"

#include <fcntl.h>

#include <csignal>
#include <utility>

#include "runtime/devices/gpu_names.hpp"
#include "runtime/os/helpers.hpp"

namespace gputrain {
namespace {

std::string last_words(const fs::path& log) {
  try {
    const std::string line = split(trimmed(read_file(log, "", 16 << 20)), '\n').back();
    return line.empty() ? "" : "\nthe last line of its log: " + printable(line.substr(0, 300));
  } catch (const InputError&) {
    return "";
  }
}

}  // namespace

Workers::Workers(const std::vector<WorkerOrder>& orders, const Dataset& dataset,
                 std::map<int, Channel> remote, double timeout_s) {
  const bool has_first_rank = orders.front().rank.rank == 0;
  std::map<int, Channel> at_first_rank;
  std::map<int, Channel> at_others;
  (has_first_rank ? at_first_rank : at_others) = std::move(remote);
  for (std::size_t rank = 1; has_first_rank && rank < orders.size(); ++rank) {
    auto ends = Channel::make_pair();
    at_first_rank.emplace(rank, std::move(ends.first));
    at_others.emplace(rank, std::move(ends.second));
  }
  for (const WorkerOrder& order : orders) {
    std::vector<int> passed{dataset.samples.descriptor()};
    if (order.rank.rank > 0) {
      passed.push_back(at_others.at(order.rank.rank).descriptor());
    } else {
      for (const auto& end : at_first_rank) passed.push_back(end.second.descriptor());
    }
    start(order, std::move(passed));
  }
  for (std::size_t i = 0; i < orders.size(); ++i) {
    // Each task keeps the data as its own memory allows.
    Job job = orders[i].job;
    job.data.storage = dataset.description.storage;
    job.data.layout.mode = dataset.data_mode_for(job.gpu ? std::optional(job.gpu->room_mib) : std::nullopt);
    try {
      workers_[i].control.set_patience(timeout_s);
      workers_[i].control.send(encode(std::move(job)));
    } catch (const PeerLost&) {
      // watching it will tell how it died
    }
  }
}

// All at once, since each may take a while to give up its GPU.
Workers::~Workers() {
  for (const Worker& worker : workers_) worker.process.send_signal(SIGKILL);
}

void Workers::start(const WorkerOrder& order, std::vector<int> passed) {
  auto [ours, theirs] = Channel::make_pair();
  passed.insert(passed.begin(), theirs.descriptor());
  Environment environment;
  for (const auto& [name, value] : order.variables) environment.with(name, value);
  for (const auto& [name, value] : order.default_variables) environment.with_default(name, value);
  const fs::path log = fs::path(order.job.folder) / "logs" / fmt::format("rank-{}.log", order.rank.rank);
  std::error_code reported_by_open;
  fs::create_directories(log.parent_path(), reported_by_open);
  const FileDescriptor output(
      checked(open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666), "create a rank's log"));
  workers_.push_back({order.rank, log, std::move(ours),
                      Process(helper_command("gputrain-worker"), environment, output.get(), passed)});
}

std::vector<pollfd> Workers::sockets() const {
  std::vector<pollfd> sockets;
  sockets.reserve(workers_.size());
  for (const Worker& worker : workers_)
    sockets.push_back({worker.has_ended ? -1 : worker.control.descriptor(), POLLIN, 0});
  return sockets;
}

Report Workers::next_report(Worker& worker) try {
  Report report = decode_report(worker.control.receive());
  if (auto* failure = std::get_if<Failure>(&report))
    failure->message += "\nreported by " + label(worker.rank);
  return report;
} catch (const PeerLost&) {
  worker.process.send_signal(SIGKILL);  // no effect on how it ended, unless it hangs in mid-message
  const std::string end = worker.process.wait();
  return Failure{fmt::format("{} {}{}\nits log is {}", label(worker.rank), end, last_words(worker.log),
                             worker.log.string())};
}

std::vector<RankReport> Workers::reports(std::span<const pollfd> polled) {
  std::vector<RankReport> reports;
  for (std::size_t i = 0; i < workers_.size(); ++i) {
    if (polled[i].revents == 0) continue;
    const Report& report =
        reports.emplace_back(RankReport{workers_[i].rank.rank, next_report(workers_[i])}).report;
    workers_[i].has_ended =
        std::holds_alternative<Failure>(report) || std::holds_alternative<Outcome>(report);
  }
  return reports;
}

void Workers::ask_to_stop() {
  if (std::exchange(asked_to_stop_, true)) return;
  for (const Worker& worker : workers_) worker.process.send_signal(SIGUSR1);
}

}  // namespace gputrain
