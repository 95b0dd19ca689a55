#include "runtime/launch/watchdog.hpp"

#include <algorithm>
#include <array>

#include "runtime/devices/gpu_names.hpp"

namespace gputrain {
namespace {

std::string doing(const Heartbeat& heartbeat) {
  constexpr std::array activities{"while starting",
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

void Watchdog::hear(int rank, const Heartbeat& heartbeat, double now) {
  if (!ranks_[rank].has_spoken || heartbeat.progress != ranks_[rank].heartbeat.progress) progress_at_ = now;
  ranks_[rank].heartbeat = heartbeat;
  ranks_[rank].heard_at = now;
  ranks_[rank].has_spoken = true;
}

void Watchdog::release(int rank, double now) {
  ranks_[rank].has_ended = true;
  progress_at_ = now;
}

// The others wait for these: in the open, or inside a collective that the laggard has not reached.
std::vector<int> Watchdog::furthest_behind() const {
  const auto place = [](const Rank& rank) {
    return std::tuple(rank.has_ended, rank.heartbeat.waits_for_ranks, rank.heartbeat.step,
                      rank.heartbeat.activity);
  };
  const auto last = place(*std::ranges::min_element(ranks_, {}, place));
  std::vector<int> behind;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (place(ranks_[rank]) == last) behind.push_back(rank);
  }
  return behind;
}

std::string Watchdog::names_of(const std::vector<int>& ranks) const {
  if (ranks.size() > 1 && ranks.size() == ranks_.size()) return "every rank";
  constexpr std::size_t shown = 4;
  std::vector<std::string> names;
  for (std::size_t i = 0; i < std::min(ranks.size(), shown); ++i)
    names.push_back(label(plan_.ranks[ranks[i]]));
  if (ranks.size() > shown) names.push_back(fmt::format("{} more", ranks.size() - shown));
  return listed(names, "and");
}

std::optional<std::string> Watchdog::find_hang(double now) const {
  // A program that is still being read from a slow disk cannot show progress.
  constexpr double seconds_to_load = 10;
  if (now < seconds_to_load && !std::ranges::all_of(ranks_, &Rank::has_spoken)) return std::nullopt;

  const auto silent_for = [&](double seconds) {
    std::vector<int> silent;
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      if (!ranks_[rank].has_ended && now - ranks_[rank].heard_at > seconds) silent.push_back(rank);
    }
    return silent;
  };
  if (now - progress_at_ <= timeout_s_ && silent_for(timeout_s_).empty()) return std::nullopt;

  const std::vector<int> silent = silent_for(timeout_s_ / 2);
  const std::vector<int> suspects = silent.empty() ? furthest_behind() : silent;
  const Heartbeat& last_seen = ranks_[suspects.front()].heartbeat;
  const char* remedy =
      !silent.empty() ? "check whether it was suspended, or its machine is out of memory or off the network"
      : last_seen.activity == Heartbeat::joining ? collective_remedies
      : last_seen.activity == Heartbeat::saving  ? "check the file system of the run folder"
                                                 : "`nvidia-smi` and `dmesg` show a faulty GPU";
  return fmt::format("{} {} {}, and made no progress for {}\n{}\nif it is only slow, raise train.timeout",
                     names_of(suspects), silent.empty() ? "got stuck" : "stopped answering, last seen",
                     doing(last_seen), human_duration(timeout_s_), remedy);
}

}  // namespace gputrain
