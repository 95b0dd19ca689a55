// A Channel is one end of a connection between two processes of a run. It carries raw bytes or whole JSON
// messages.
#pragma once

#include <span>
#include <utility>

#include "runtime/base/json.hpp"
#include "runtime/base/posix.hpp"

namespace gputrain {

// This error is a failure that a restart may cure, unlike a full disk or a loss that is not finite.
struct TransientError : RunError {
  using RunError::RunError;
};

// This error means that the process at the other end is gone. That is the consequence of a failure elsewhere,
// not its cause.
struct PeerLost : RunError {
  using RunError::RunError;
};

class Channel {
 public:
  explicit Channel(FileDescriptor socket) : socket_(std::move(socket)) {}

  static std::pair<Channel, Channel> make_pair();

  int descriptor() const { return socket_.get(); }

  // Sets the time after which a blocked send or receive throws PeerLost.
  void set_patience(double seconds) const;

  // Sending and receiving block until they are complete, and throw PeerLost if the connection fails.
  void send_bytes(std::span<const std::byte> bytes) const;
  void receive_bytes(std::span<std::byte> bytes) const;
  void send(const Json& message) const;
  Json receive() const;

 private:
  FileDescriptor socket_;
};

}  // namespace gputrain
