// One end of a connection between two of a run's processes, carrying bytes or whole messages.
#pragma once

#include <span>
#include <utility>

#include "runtime/base/json.hpp"
#include "runtime/base/posix.hpp"

namespace gputrain {

// A failure that may not happen again, unlike a full disk or a loss that is not finite.
struct Crash : RunError {
  using RunError::RunError;
};

// The other process is gone. That is the consequence of a failure, not its cause.
struct PeerLost : RunError {
  using RunError::RunError;
};

class Channel {
 public:
  explicit Channel(FileDescriptor socket) : socket_(std::move(socket)) {}

  static std::pair<Channel, Channel> make_pair();

  int descriptor() const { return socket_.get(); }

  // From then on, a peer that takes longer over a transfer counts as lost.
  void set_patience(double seconds) const;

  // All block, and throw PeerLost.
  void send_bytes(std::span<const std::byte> bytes) const;
  void receive_bytes(std::span<std::byte> bytes) const;
  void send(const Json& message) const;
  Json receive() const;

 private:
  FileDescriptor socket_;
};

}  // namespace gputrain
