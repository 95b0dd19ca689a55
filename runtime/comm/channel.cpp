#include "runtime/comm/channel.hpp"

#include <sys/socket.h>

namespace gputrain {

std::pair<Channel, Channel> Channel::make_pair() {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "create a socket pair");
  return {Channel(FileDescriptor(ends[0])), Channel(FileDescriptor(ends[1]))};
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

// CBOR, because JSON text holds neither NaN nor paths that are not UTF-8.
void Channel::send(const Json& message) const {
  const std::vector<std::uint8_t> body = Json::to_cbor(message);
  const std::uint64_t size = body.size();
  send_bytes(std::as_bytes(std::span(&size, 1)));
  send_bytes(std::as_bytes(std::span(body)));
}

Json Channel::receive() const {
  std::uint64_t size = 0;
  receive_bytes(std::as_writable_bytes(std::span(&size, 1)));
  std::vector<std::uint8_t> body(size);
  receive_bytes(std::as_writable_bytes(std::span(body)));
  return Json::from_cbor(body);
}

}  // namespace gputrain
