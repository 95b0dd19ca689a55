#include "runtime/os/channel.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <cmath>
#include <cstring>
#include <memory>

#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

using AddressList = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

AddressList resolve_address(const Address& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found) != 0)
    errno = EADDRNOTAVAIL;
  return {found, freeaddrinfo};
}

FileDescriptor open_socket(const addrinfo& candidate) {
  return FileDescriptor(socket(candidate.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

void set_option(const FileDescriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

// Makes a connected socket blocking, and turns off Nagle's algorithm, because ranks wait for each other's
// short messages.
FileDescriptor configure_connection(FileDescriptor socket) {
  fcntl(socket.get(), F_SETFL, 0);
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

std::string numeric_host(const sockaddr* address) {
  std::array<char, NI_MAXHOST> host{};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  getnameinfo(address, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return host.data();
}

}  // namespace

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

std::optional<Address> Address::parse(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  std::string_view host = text.substr(0, colon);
  const bool in_brackets = host.starts_with('[') && host.ends_with(']');
  if (in_brackets) host = host.substr(1, host.size() - 2);
  const int port = parse_number<std::uint16_t>(text.substr(colon + 1)).value_or(0);
  if (host.empty() || port == 0 ||
      host.find_first_of(in_brackets ? " /[]" : " /[]:") != std::string_view::npos)
    return std::nullopt;
  return Address{std::string(host), port};
}

std::string Address::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

FileDescriptor listen_on(const Address& address) {
  if (address.host.empty()) {
    FileDescriptor both_families = listen_on({"::", address.port});
    return both_families ? std::move(both_families) : listen_on({"0.0.0.0", address.port});
  }
  const AddressList candidates = resolve_address(address);
  for (const addrinfo* next = candidates.get(); next != nullptr; next = next->ai_next) {
    FileDescriptor listener = open_socket(*next);
    set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
    if (next->ai_family == AF_INET6) set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (bind(listener.get(), next->ai_addr, next->ai_addrlen) == 0 && listen(listener.get(), SOMAXCONN) == 0)
      return listener;
  }
  return FileDescriptor();
}

int port_of(const FileDescriptor& listener) {
  sockaddr_in6 address{};  // sockaddr_in has its port at the same offset.
  socklen_t size = sizeof address;
  checked(getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size), "find a socket's port");
  return ntohs(address.sin6_port);
}

FileDescriptor accept_from(const FileDescriptor& listener) {
  FileDescriptor accepted(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!accepted && errno == EMFILE)
    throw RunError("this process may open too few files for so many ranks\nraise `ulimit -n`");
  return configure_connection(std::move(accepted));
}

FileDescriptor connect_to(const Address& address, double timeout_s) {
  const AddressList candidates = resolve_address(address);
  for (const addrinfo* next = candidates.get(); next != nullptr; next = next->ai_next) {
    FileDescriptor socket = open_socket(*next);
    if (connect(socket.get(), next->ai_addr, next->ai_addrlen) < 0 && errno != EINPROGRESS) continue;
    pollfd connected{socket.get(), POLLOUT, 0};
    if (poll(&connected, 1, static_cast<int>(1000 * timeout_s)) == 1 && connected.revents == POLLOUT)
      return configure_connection(std::move(socket));
  }
  return FileDescriptor();
}

std::vector<std::string> resolve(const std::string& host) {
  std::vector<std::string> hosts;
  const AddressList candidates = resolve_address({host});
  for (const addrinfo* next = candidates.get(); next != nullptr; next = next->ai_next)
    hosts.push_back(numeric_host(next->ai_addr));
  return hosts;
}

std::vector<std::string> own_hosts() {
  ifaddrs* first = nullptr;
  checked(getifaddrs(&first), "list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<std::string> hosts;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* next = first; next != nullptr; next = next->ifa_next) {
      if (next->ifa_addr == nullptr || next->ifa_addr->sa_family != family ||
          (next->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP)
        continue;
      const std::string host = numeric_host(next->ifa_addr);
      if (!host.starts_with("fe80:")) hosts.push_back(host);
    }
  }
  hosts.emplace_back("127.0.0.1");
  return hosts;
}

}  // namespace gputrain
