// The TCP handshake by which peers connect to the coordinator: the server sends its id, the client sends the
// token and a PeerHello, and the server replies with a TaskResult. The three records have fixed sizes that
// are the same in every version. A client with a wrong token is dropped before the rest of its record is
// parsed.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "runtime/comm/rendezvous_info.hpp"
#include "runtime/os/channel.hpp"

namespace gputrain {

// How a client identifies itself. An agent connects once for itself, and once for each of its ranks whenever
// it starts workers.
struct PeerHello {
  std::string version;
  int number = 0;  // The index of the task or the rank that is connecting.
  int task_count = 0;

  static std::optional<PeerHello> parse(std::string_view text);
};

// A callback that runs several times a second during a wait, with the seconds waited so far. It throws to
// abandon the wait.
using WaitCallback = std::function<void(double seconds)>;

class RendezvousServer {
 public:
  // Starts listening, and replaces the addresses in `info` with those at which the server can be reached.
  RendezvousServer(const TaskContext& task, RendezvousInfo info);

  const RendezvousInfo& info() const { return info_; }

  // Accepts peers, removing each one's number from `expected`, until that set is empty. Every peer is then
  // told that it was accepted or, if this function throws, what the error was.
  std::map<int, Channel> accept_peers(std::set<int>& expected, const WaitCallback& on_wait) const;

 private:
  int task_count_;
  RendezvousInfo info_;
  FileDescriptor listener_;
};

// Connects to the server and sends the hello. Returns nothing if the server does not answer at any of its
// addresses.
std::optional<Channel> connect_to_rendezvous(const RendezvousInfo& info, int number, int task_count);
// Blocks until the server has accepted all peers. Throws the server's error if it reports one.
void wait_until_accepted(const Channel& channel, const WaitCallback& on_wait);

}  // namespace gputrain
