// Connects the Rank objects of a group through rank 0, and implements their collective checks.
#include "runtime/library/peers.hpp"

#include <fmt/format.h>

#include "runtime/base/text.hpp"
#include "runtime/comm/rendezvous.hpp"

namespace gputrain {
namespace {

constexpr std::size_t broadcast_bytes = 16 << 10;

// Returns rank 0's text in every rank.
std::string broadcast_text(const Peers& peers, std::string text) {
  text.resize(broadcast_bytes, '\0');
  peers.broadcast(text.data(), text.size());
  return text.substr(0, text.find('\0'));
}

WaitCallback throw_after(double timeout_s, const std::function<std::string()>& missing) {
  return [=](double waited) {
    if (waited > timeout_s)
      throw RunError(
          fmt::format("{} did not join within train.timeout\nmake a Rank in every process, and let no "
                      "firewall come between them",
                      missing()));
  };
}

Group accept_ranks(const Peers& peers, double timeout_s) {
  std::optional<RendezvousServer> server;
  try {
    // Listening on loopback is enough only if the variables of mpirun, srun or torchrun show that all ranks
    // are on one node.
    const TaskContext launched = TaskContext::find({.join_launcher = true});
    server.emplace(
        TaskContext{.count = peers.size, .on_one_node = launched.count >= peers.size && launched.on_one_node},
        RendezvousInfo::with_random_token());
  } catch (const Error&) {
    broadcast_text(peers, "");
    throw;
  }
  broadcast_text(peers, server->info().text());
  std::set<int> missing;
  for (int rank = 1; rank < peers.size; ++rank) missing.insert(rank);
  std::vector<Channel> channels;
  for (auto& peer : server->accept_peers(
           missing, throw_after(timeout_s, [&] { return fmt::format("rank {}", *missing.begin()); })))
    channels.push_back(std::move(peer.second));
  return {0, peers.size, std::move(channels)};
}

Group connect_to_rank_0(const Peers& peers, double timeout_s) {
  const std::optional<RendezvousInfo> info = RendezvousInfo::parse(broadcast_text(peers, ""));
  if (!info)
    throw RunError(
        "the broadcast brought nothing from rank 0\nsee whether rank 0 failed, and that the callback copies "
        "its bytes to the others");
  std::optional<Channel> first = connect_to_rendezvous(*info, peers.rank, peers.size);
  if (!first)
    throw RunError(
        fmt::format("rank {} cannot reach rank 0\nlet no firewall come between them; GPUTRAIN_ADDRESS names "
                    "the address for rank 0 to listen on",
                    peers.rank));
  wait_until_accepted(*first, throw_after(timeout_s + 2, [] { return "another rank"; }));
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
  return peers.rank == 0 ? accept_ranks(peers, timeout_s) : connect_to_rank_0(peers, timeout_s);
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
  std::optional<std::string> local_error;
  try {
    check();
  } catch (const InputError& error) {
    local_error = error.what();
  }
  std::array<int, 1> error_count{local_error ? 1 : 0};
  group.sum(std::span<int>(error_count));
  if (error_count[0] == 0) return;
  throw InputError(local_error.value_or(fmt::format(
      "{} of the group refused this call\nthe error there says why", counted(error_count[0], "other rank"))));
}

void await_all(const Group& group) {
  all_or_none(group, [] {});
}

int threads_for(const Group& group, const TaskDevices& own) {
  std::vector<std::size_t> cpu_set_hashes(group.size());
  cpu_set_hashes[group.rank()] = std::hash<std::string>()(own.cpu_set_id);
  group.sum(std::span(cpu_set_hashes));
  return std::max(
      1, own.core_count / static_cast<int>(std::ranges::count(cpu_set_hashes, cpu_set_hashes[group.rank()])));
}

}  // namespace gputrain
