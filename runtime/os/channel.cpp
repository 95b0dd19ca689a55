#include "runtime/os/channel.hpp"

#include <sys/socket.h>

#include <cmath>
#include <cstring>

namespace gputrain {

std::pair<Channel, Channel> Channel::make_pair() {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "create a socket pair");
  return {Channel(FileDescriptor(ends[0])), Channel(FileDescriptor(ends[1]))};
}

void Channel::set_patience(double seconds) const {
  const timeval limit{static_cast<time_t>(std::ceil(seconds)), 0};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(socket_.get(), SOL_SOCKET, option, &limit, sizeof limit);
}

void Channel::send_bytes(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t sent =
        retrying([&] { return ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL); });
    if (sent < 0) throw PeerLost("lost the connection to another process of the run");
    bytes = bytes.subspan(sent);
  }
}

void Channel::receive_bytes(std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t received = retrying([&] { return recv(socket_.get(), bytes.data(), bytes.size(), 0); });
    if (received <= 0) throw PeerLost("lost the connection to another process of the run");
    bytes = bytes.subspan(received);
  }
}

// A message is its 64-bit length followed by CBOR. JSON text could hold neither NaN nor paths that are not
// UTF-8.
void Channel::send(const Json& message) const {
  // The length and body are sent in one call, so that a suspended process never leaves half of a short
  // message.
  std::vector<std::uint8_t> bytes(sizeof(std::uint64_t));
  Json::to_cbor(message, bytes);
  const std::uint64_t size = bytes.size() - sizeof size;
  std::memcpy(bytes.data(), &size, sizeof size);
  send_bytes(std::as_bytes(std::span(bytes)));
}

Json Channel::receive() const {
  std::uint64_t size = 0;
  receive_bytes(std::as_writable_bytes(std::span(&size, 1)));
  constexpr std::uint64_t max_bytes = 1 << 30;
  if (size > max_bytes) throw PeerLost("another process of the run sent a damaged message");
  std::vector<std::uint8_t> body(size);
  receive_bytes(std::as_writable_bytes(std::span(body)));
  return Json::from_cbor(body);
}

}  // namespace gputrain
