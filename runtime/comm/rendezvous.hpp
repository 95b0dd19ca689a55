// The leader's listening socket, and how a guest gets through it. The records that they exchange have fixed
// sizes and are the same in every version, and a stranger is dropped before anything that it sent is
// interpreted.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "runtime/comm/rendezvous_info.hpp"
#include "runtime/os/channel.hpp"

namespace gputrain {

// A task comes once for itself, and in each attempt once for each of its ranks.
struct PeerHello {
  std::string version;
  int number = 0, task_count = 0;

  static std::optional<PeerHello> parse(std::string_view text);
};

// Called several times a second during a wait, with its length so far. It throws to give up.
using WhileWaiting = std::function<void(double seconds)>;

class RendezvousServer {
 public:
  // Adds the addresses that it can be reached at to the invitation.
  RendezvousServer(const TaskContext& task, RendezvousInfo invitation);

  const RendezvousInfo& invitation() const { return invitation_; }

  // Waits until `expected`, which shrinks, is empty. All guests are then told that they are in; or, if this
  // throws, why not.
  std::map<int, Channel> admit(std::set<int>& expected, const WhileWaiting& while_waiting) const;

 private:
  int task_count_;
  RendezvousInfo invitation_;
  FileDescriptor listener_;
};

// Empty if the leader is not at any of the invitation's addresses, or not yet.
std::optional<Channel> knock(const RendezvousInfo& invitation, int number, int task_count);
// Throws what the leader says instead.
void await_admission(const Channel& channel, const WhileWaiting& while_waiting);

}  // namespace gputrain
