#include "runtime/embed/peers.hpp"

#include <fmt/format.h>

#include "runtime/base/text.hpp"
#include "runtime/comm/rendezvous.hpp"

namespace gputrain {
namespace {

constexpr std::size_t invitation_bytes = 16 << 10;

// All ranks get rank 0's text.
std::string through_host(const Peers& peers, std::string text) {
  text.resize(invitation_bytes, '\0');
  peers.broadcast(text.data(), text.size());
  return text.substr(0, text.find('\0'));
}

WhileWaiting for_at_most(double timeout_s, const std::function<std::string()>& missing) {
  return [=](double waited) {
    if (waited > timeout_s)
      throw RunError(
          fmt::format("{} did not join within train.timeout\nmake a Rank in every process, and let no "
                      "firewall come between them",
                      missing()));
  };
}

Group receive_ranks(const Peers& peers, double timeout_s) {
  std::optional<RendezvousServer> door;
  try {
    // Only a launcher's variables can tell that loopback will do.
    const TaskContext launched = TaskContext::find({.join_launcher = true});
    door.emplace(
        TaskContext{.count = peers.size, .on_one_node = launched.count >= peers.size && launched.on_one_node},
        RendezvousInfo::with_random_token());
  } catch (const Error&) {
    through_host(peers, "");
    throw;
  }
  through_host(peers, door->invitation().text());
  std::set<int> missing;
  for (int rank = 1; rank < peers.size; ++rank) missing.insert(rank);
  std::vector<Channel> channels;
  for (auto& guest :
       door->admit(missing, for_at_most(timeout_s, [&] { return fmt::format("rank {}", *missing.begin()); })))
    channels.push_back(std::move(guest.second));
  return {0, peers.size, std::move(channels)};
}

Group visit_first_rank(const Peers& peers, double timeout_s) {
  const std::optional<RendezvousInfo> invitation = RendezvousInfo::parse(through_host(peers, ""));
  if (!invitation)
    throw RunError(
        "the broadcast brought nothing from rank 0\nsee whether rank 0 failed, and that the callback copies "
        "its bytes to the others");
  std::optional<Channel> first = knock(*invitation, peers.rank, peers.size);
  if (!first)
    throw RunError(
        fmt::format("rank {} cannot reach rank 0\nlet no firewall come between them; GPUTRAIN_ADDRESS names "
                    "the address for rank 0 to listen on",
                    peers.rank));
  await_admission(*first, for_at_most(timeout_s + 2, [] { return "another rank"; }));
  first->set_patience(0);
  std::vector<Channel> channels;
  channels.push_back(std::move(*first));
  return {peers.rank, peers.size, std::move(channels)};
}

}  // namespace

Group meet(const Peers& peers, double timeout_s) {
  constexpr int max_ranks = 4096;
  if (peers.size > max_ranks || peers.rank < 0 || peers.rank >= peers.size)
    throw InputError(fmt::format("this would be rank {} of {}\na group has 1 to {} ranks, numbered from 0",
                                 peers.rank, peers.size, max_ranks));
  if (peers.size == 1) return {0, 1, {}};
  if (!peers.broadcast)
    throw InputError("a group of ranks needs a broadcast\ngive it one, such as a call of MPI_Bcast");
  return peers.rank == 0 ? receive_ranks(peers, timeout_s) : visit_first_rank(peers, timeout_s);
}

void check_alike(const Group& group, const Properties& own) {
  std::vector<std::uint8_t> first = Json::to_cbor(Json(own));
  group.broadcast(first);
  const std::string changes =
      differences(own, fmt::format("in rank {}", group.rank()), Json::from_cbor(first), "in rank 0");
  all_or_none(group, [&] {
    if (!changes.empty())
      throw InputError(
          fmt::format("rank {} differs from rank 0\n{}\ngive all the same config, files and kind of device",
                      group.rank(), changes));
  });
}

void all_or_none(const Group& group, const std::function<void()>& check) {
  std::optional<std::string> refusal;
  try {
    check();
  } catch (const InputError& error) {
    refusal = error.what();
  }
  std::array<int, 1> refusals{refusal ? 1 : 0};
  group.sum(std::span<int>(refusals));
  if (refusals[0] == 0) return;
  throw InputError(refusal.value_or(fmt::format("{} of the group refused this call\nthe error there says why",
                                                counted(refusals[0], "other rank"))));
}

void await_all(const Group& group) {
  all_or_none(group, [] {});
}

int threads_for(const Group& group, const TaskDevices& own) {
  std::vector<std::size_t> cores(group.size());
  cores[group.rank()] = std::hash<std::string>()(own.cores);
  group.sum(std::span(cores));
  return std::max(1, own.core_count / static_cast<int>(std::ranges::count(cores, cores[group.rank()])));
}

}  // namespace gputrain
