// TCP sockets, for the launchers of one run.
#pragma once

#include <vector>

#include "runtime/base/posix.hpp"

namespace gputrain {

struct Address {
  std::string host;
  int port = 0;

  // HOST:PORT, with an IPv6 address in brackets.
  static std::optional<Address> parse(std::string_view text);
  std::string text() const;
};

// An empty host means every interface, and port 0 a free one. Not valid if that fails, with the cause in
// errno.
FileDescriptor listen_on(const Address& address);
int port_of(const FileDescriptor& listener);
// Not valid if nobody is waiting.
FileDescriptor accept_from(const FileDescriptor& listener);

// Not valid if that fails or takes longer.
FileDescriptor connect_to(const Address& address, double patience_s);

// Empty if the name does not resolve.
std::vector<std::string> resolve(const std::string& host);
// Those of this machine's interfaces, loopback last.
std::vector<std::string> own_hosts();

}  // namespace gputrain
