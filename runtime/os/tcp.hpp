// Opens the TCP sockets that connect the processes of one run, and looks up addresses.
#pragma once

#include <vector>

#include "runtime/base/posix.hpp"

namespace gputrain {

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
