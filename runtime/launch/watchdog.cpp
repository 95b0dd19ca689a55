#include "runtime/launch/watchdog.hpp"

#include <algorithm>
#include <array>

#include "runtime/data/transformed.hpp"
#include "runtime/devices/gpu_names.hpp"

namespace gputrain {
namespace {

std::string describe_activity(const Heartbeat& heartbeat) {
  constexpr std::array activities{"while starting",
                                  "while NCCL joined the ranks",
                                  "in the first collective",
                                  "while preparing the step",
                                  "while loading the weights",
                                  "in step",
                                  "while validating after step",
                                  "while saving after step"};
  const std::string activity = activities.at(heartbeat.activity);
  return heartbeat.activity < Heartbeat::training ? activity : fmt::format("{} {}", activity, heartbeat.step);
}

constexpr const char* collective_remedies =
    "peer-to-peer transfers may be broken, by ACS or the IOMMU: try NCCL_P2P_DISABLE=1\n"
    "between nodes, name an interface that no firewall blocks in NCCL_SOCKET_IFNAME, or try "
    "NCCL_IB_DISABLE=1\n"
    "in Docker, raise --shm-size to 1g; NCCL_DEBUG=INFO puts the details in the ranks' logs";

}  // namespace

void Watchdog::record_heartbeat(int rank, const Heartbeat& heartbeat, double now) {
  if (!ranks_[rank].has_sent_heartbeat || heartbeat.progress != ranks_[rank].heartbeat.progress)
    last_progress_s_ = now;
  ranks_[rank].heartbeat = heartbeat;
  ranks_[rank].last_heard_s = now;
  ranks_[rank].has_sent_heartbeat = true;
}

void Watchdog::record_exit(int rank, double now) {
  ranks_[rank].has_ended = true;
  last_progress_s_ = now;
}

// Returns the ranks that the others are waiting for, either on a socket or inside a collective that these
// ranks have not reached.
std::vector<int> Watchdog::find_stragglers() const {
  const auto position = [](const RankState& rank) {
    return std::tuple(rank.has_ended, rank.heartbeat.is_waiting_for_peers, rank.heartbeat.step,
                      rank.heartbeat.activity);
  };
  const auto last = position(*std::ranges::min_element(ranks_, {}, position));
  std::vector<int> behind;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (position(ranks_[rank]) == last) behind.push_back(rank);
  }
  return behind;
}

std::string Watchdog::describe_ranks(const std::vector<int>& ranks) const {
  if (ranks.size() > 1 && ranks.size() == ranks_.size()) return "every rank";
  return listed_briefly(transformed(ranks, [&](int rank) { return label(plan_.ranks[rank]); }));
}

std::optional<WorkerFailure> Watchdog::find_hang(double now) const {
  // A worker whose executable is still loading from a slow disk cannot send heartbeats.
  constexpr double startup_grace_s = 10;
  const bool all_have_started = std::ranges::all_of(ranks_, &RankState::has_sent_heartbeat);
  if (now < startup_grace_s && !all_have_started) return std::nullopt;

  const auto silent_for = [&](double seconds) {
    std::vector<int> silent;
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      if (!ranks_[rank].has_ended && now - ranks_[rank].last_heard_s > seconds) silent.push_back(rank);
    }
    return silent;
  };
  // The first collective moves little data. It connects the ranks, which takes longer the more there are, and
  // between nodes as long as their network needs.
  const bool is_in_first_collective = std::ranges::all_of(
      ranks_, [](const RankState& rank) { return rank.heartbeat.activity == Heartbeat::first_collective; });
  const bool is_on_one_node =
      std::ranges::count(plan_.ranks, plan_.ranks.front().host, &RankPlan::host) == std::ssize(ranks_);
  const double limit_s = is_in_first_collective && is_on_one_node
                             ? std::min(timeout_s_, 30 + static_cast<double>(ranks_.size()) / 4)
                             : timeout_s_;
  if (now - last_progress_s_ <= limit_s && silent_for(timeout_s_).empty()) return std::nullopt;

  const std::vector<int> silent = silent_for(timeout_s_ / 2);
  const std::vector<int> suspects = silent.empty() ? find_stragglers() : silent;
  const Heartbeat& last_seen = ranks_[suspects.front()].heartbeat;
  const char* remedy =
      !silent.empty() ? "check whether it was suspended, or its machine is out of memory or off the network"
      : last_seen.activity == Heartbeat::init_nccl || is_in_first_collective ? collective_remedies
      : last_seen.activity == Heartbeat::saving ? "check the file system of the run folder"
      : plan_.ranks[suspects.front()].gpu
          ? "`nvidia-smi` and `dmesg` show a faulty GPU; a streamed data set may also be waiting for its disk"
          : "check whether its machine is out of memory, or the data's file system has stopped answering";
  const std::string message =
      fmt::format("{} {} {}, and made no progress for {}\n{}{}", describe_ranks(suspects),
                  silent.empty() ? "got stuck" : "stopped answering, last seen", describe_activity(last_seen),
                  human_duration(all_have_started ? limit_s : std::max(timeout_s_, startup_grace_s)), remedy,
                  limit_s < timeout_s_ ? "" : "\nif it is only slow, raise train.timeout");
  // A silent process says nothing about the link, and a hang of all ranks nothing about any one GPU.
  return WorkerFailure{message, WorkerFailure::transient,
                       silent.empty() ? last_seen.activity : Heartbeat::starting,
                       suspects.size() < ranks_.size() || ranks_.size() == 1 ? suspects : std::vector<int>()};
}

}  // namespace gputrain
