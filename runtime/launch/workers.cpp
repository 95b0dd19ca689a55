#include "runtime/launch/workers.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <poll.h>

#include <algorithm>

#include "runtime/comm/channel.hpp"
#include "runtime/devices/assign.hpp"
#include "runtime/devices/cpu_affinity.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/launch/process.hpp"
#include "runtime/support/stopwatch.hpp"

namespace gputrain {
namespace {

struct Worker {
  std::string name;  // "rank 1 on GPU 2 (NVIDIA A100)"
  fs::path log;
  Channel control;
  Process process;
  std::optional<Outcome> outcome;
  bool has_ended = false;
};

Environment environment_of(const RankPlan& rank, const Plan& plan, const DeviceSettings& settings) {
  std::vector<std::string> uuids;
  for (const RankPlan& other : plan.ranks) {
    if (other.gpu && other.rank % settings.ranks_per_gpu == 0) uuids.push_back(other.gpu->uuid);
  }
  Environment environment;
  // All of the run's GPUs, which NCCL needs for peer-to-peer transfers, and no other.
  environment.with("CUDA_VISIBLE_DEVICES", fmt::format("{}", fmt::join(uuids, ",")));
  if (uuids.empty() || plan.world_size == 1) return environment;
  // A run on one machine has no business on the network.
  environment.with("NCCL_SOCKET_IFNAME", "lo")
      .with_default("NCCL_RAS_ENABLE", "0")
      .with_default("NCCL_IB_DISABLE", "1");
  // NCCL refuses two ranks on one GPU, unless it takes them for different machines.
  if (settings.ranks_per_gpu > 1)
    environment.with("NCCL_HOSTID", fmt::format("gputrain-{}", rank.rank % settings.ranks_per_gpu));
  return environment;
}

GpuAssignment assignment_of(const Gpu& gpu, const DeviceSettings& settings) {
  return {gpu.uuid, settings.bind_cpus ? gpu.numa_node : std::nullopt, gpu.free_mib,
          rank_memory_limit_mib(settings, gpu)};
}

std::vector<Worker> start(const Plan& plan, const DeviceSettings& settings, const fs::path& folder,
                          const SharedMemory& samples) {
  const fs::path program = helper_program("gputrain-worker");
  std::vector<std::pair<Channel, Channel>> links;  // rank 0's end, and another rank's
  for (int rank = 1; rank < plan.world_size; ++rank) links.push_back(Channel::make_pair());
  std::vector<Worker> workers;
  for (const RankPlan& rank : plan.ranks) {
    auto [ours, theirs] = Channel::make_pair();
    std::vector<int> passed{theirs.descriptor(), samples.descriptor()};
    if (rank.rank > 0) passed.push_back(links[rank.rank - 1].second.descriptor());
    for (std::size_t i = 0; rank.rank == 0 && i < links.size(); ++i)
      passed.push_back(links[i].first.descriptor());
    const fs::path log = folder / "logs" / fmt::format("rank-{}.log", rank.rank);
    const FileDescriptor output(
        checked(open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666), "create a rank's log"));
    workers.push_back({fmt::format("rank {} on {}", rank.rank, rank.gpu ? label(*rank.gpu) : "the CPU"), log,
                       std::move(ours),
                       Process(program, environment_of(rank, plan, settings), output.get(), passed)});
  }
  return workers;
}

std::string last_words(const fs::path& log) {
  try {
    const std::string line = split(trimmed(read_file(log, "", 16 << 20)), '\n').back();
    return line.empty() ? "" : "\nits last words: " + printable(line.substr(0, 300));
  } catch (const InputError&) {
    return "";
  }
}

// The next report, with a death turned into a Failure.
Report next_report(Worker& worker) {
  try {
    Report report = decode_report(worker.control.receive());
    if (auto* failure = std::get_if<Failure>(&report)) failure->message += "\nreported by " + worker.name;
    return report;
  } catch (const PeerLost&) {
    const std::string end = worker.process.wait();
    return Failure{
        fmt::format("{} {}{}\nits log is {}", worker.name, end, last_words(worker.log), worker.log.string())};
  }
}

void supervise(std::vector<Worker>& workers, const std::function<void(const Report&)>& on_report) {
  // A rank that merely lost its peer may be heard first, so the cause gets a moment to arrive.
  constexpr double wait_for_cause_s = 1;
  std::optional<std::pair<Failure, Stopwatch>> consequence;
  while (!std::ranges::all_of(workers, &Worker::has_ended) &&
         !(consequence && consequence->second.seconds() > wait_for_cause_s)) {
    std::vector<pollfd> sockets(workers.size());
    std::ranges::transform(workers, sockets.begin(), [](const Worker& w) {
      return pollfd{w.has_ended ? -1 : w.control.descriptor(), POLLIN, 0};
    });
    if (poll(sockets.data(), sockets.size(), 100) <= 0) continue;
    for (std::size_t rank = 0; rank < workers.size(); ++rank) {
      if (sockets[rank].revents == 0) continue;
      Worker& worker = workers[rank];
      const Report report = next_report(worker);
      const auto* failure = std::get_if<Failure>(&report);
      if (failure != nullptr && !failure->follows_another) throw RunError(failure->message);
      if (failure != nullptr && !consequence) consequence.emplace(*failure, Stopwatch());
      if (const auto* outcome = std::get_if<Outcome>(&report)) worker.outcome = *outcome;
      worker.has_ended = failure != nullptr || worker.outcome;
      if (!worker.has_ended) on_report(report);
    }
  }
  if (consequence) throw RunError(consequence->first.message);
}

}  // namespace

std::vector<Outcome> run_workers(const Plan& plan, const DeviceSettings& settings, Job job,
                                 const SharedMemory& samples,
                                 const std::function<void(const Report&)>& on_report) {
  std::vector<Worker> workers = start(plan, settings, job.folder, samples);
  job.batches = batches_of(plan);
  job.threads = std::max(1, usable_cpu_count() / plan.world_size);
  for (const RankPlan& rank : plan.ranks) {
    job.rank = rank.rank;
    if (rank.gpu) job.gpu = assignment_of(*rank.gpu, settings);
    try {
      workers[rank.rank].control.send(encode(job));
    } catch (const PeerLost&) {
      break;  // supervising it will say how it died
    }
  }
  supervise(workers, on_report);
  std::vector<Outcome> outcomes(workers.size());
  std::ranges::transform(workers, outcomes.begin(), [](const Worker& worker) { return *worker.outcome; });
  return outcomes;
}

}  // namespace gputrain
