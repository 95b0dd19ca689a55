// The connections between the processes of a run: opening TCP sockets, and sending and receiving on any
// socket.
#pragma once

#include <span>
#include <utility>
#include <vector>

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

// A Channel is one end of a connection. It carries raw bytes or whole JSON messages.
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

struct Address {
  std::string host;
  int port = 0;

  // Parses HOST:PORT, where an IPv6 host is in brackets. Returns nothing if the text is malformed.
  static std::optional<Address> parse(std::string_view text);
  std::string text() const;
};

// Opens a non-blocking listening socket. An empty host means every interface, and port 0 means any free port.
// On failure, returns an invalid descriptor and sets errno.
FileDescriptor listen_on(const Address& address);
int port_of(const FileDescriptor& listener);
// Returns an invalid descriptor if no connection is pending.
FileDescriptor accept_from(const FileDescriptor& listener);

// Returns an invalid descriptor if connecting fails or times out.
FileDescriptor connect_to(const Address& address, double timeout_s);

// Returns the host's numeric addresses, or none if the name does not resolve.
std::vector<std::string> resolve(const std::string& host);
// Returns the numeric addresses of this machine's interfaces, with loopback last.
std::vector<std::string> own_hosts();

}  // namespace gputrain
