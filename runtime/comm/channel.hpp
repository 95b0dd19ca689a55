// One end of a connection between two of a run's processes, carrying bytes or whole messages.
#pragma once

#include <span>
#include <utility>

#include "runtime/support/json.hpp"
#include "runtime/support/posix.hpp"

namespace gputrain {

// The other process is gone. That is the consequence of a failure, not its cause.
struct PeerLost : RunError {
  using RunError::RunError;
};

class Channel {
 public:
  explicit Channel(FileDescriptor socket) : socket_(std::move(socket)) {}

  static std::pair<Channel, Channel> make_pair();

  int descriptor() const { return socket_.get(); }

  // All block, and throw PeerLost.
  void send_bytes(std::span<const std::byte> bytes) const;
  void receive_bytes(std::span<std::byte> bytes) const;
  void send(const Json& message) const;
  Json receive() const;

 private:
  FileDescriptor socket_;
};

}  // namespace gputrain
