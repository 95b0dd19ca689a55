// Takes and reads claims, the advisory locks on GPUs. Binding an abstract Unix socket takes a claim, and
// connecting to it tests whether someone holds it.
#include "runtime/devices/claims.hpp"

#include <fmt/format.h>
#include <pwd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <chrono>
#include <fstream>
#include <thread>

#include "runtime/base/files.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

// Each run that shares a GPU binds a numbered slot, so the GPU stays claimed until the last run ends.
constexpr int shared_slots = 32;

// Binds or connects a socket to the abstract name, and returns an empty descriptor on failure. The socket
// never carries data.
FileDescriptor try_socket(const std::string& name, int (*operation)(int, const sockaddr*, socklen_t)) {
  FileDescriptor socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length = ("gputrain/" + name).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  return socket && operation(socket.get(), reinterpret_cast<const sockaddr*>(&address), size) == 0
             ? std::move(socket)
             : FileDescriptor();
}

std::string slot_name(const std::string& uuid, int slot) { return uuid + "/" + std::to_string(slot); }
std::string exclusive_name(const std::string& uuid) { return uuid + "/exclusive"; }

// Such a socket says who holds a GPU or waits for it by its name alone, which the kernel lists for everyone.
FileDescriptor announce(const std::string& uuid, const char* role, Ticket ticket) {
  return try_socket(fmt::format("{}/{}/{}/{}/{}", uuid, role, ticket, getuid(), getpid()), bind);
}

std::string user_name(uid_t uid) {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> buffer{};
  getpwuid_r(uid, &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? found->pw_name : std::to_string(uid);
}

// Returns each claimant by its GPU's UUID and its ticket. A suspended run does not hold up the queue.
std::multimap<std::pair<std::string, Ticket>, Claimant> list_claimants(Ticket own) {
  std::multimap<std::pair<std::string, Ticket>, Claimant> claimants;
  std::ifstream sockets("/proc/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    const std::vector<std::string> parts = split(line, '/');
    if (parts.size() != 6 || !parts[0].ends_with(" @gputrain")) continue;
    const Ticket ticket = parse_number<Ticket>(parts[3]).value_or(0);
    const std::int64_t pid = parse_number<std::int64_t>(parts[5]).value_or(0);
    const std::vector<std::string> status = process_status(std::to_string(pid));
    const bool is_waiting = parts[2] == "waits";
    if (is_waiting && (ticket >= own || (!status.empty() && status.front() == "T"))) continue;
    claimants.insert(
        {{parts[1], ticket}, {pid, user_name(parse_number<uid_t>(parts[4]).value_or(0)), is_waiting}});
  }
  return claimants;
}

}  // namespace

// The lock is normally held for a millisecond. The wait is bounded, so that a suspended holder cannot block
// every other run.
ClaimLock::ClaimLock() {
  constexpr double timeout_s = 5;
  for (const Stopwatch waited;
       !(socket_ = try_socket("claims", bind)) && errno == EADDRINUSE && waited.seconds() < timeout_s;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

Ticket take_ticket() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

void read_claims(Inventory& inventory, Ticket own) {
  const auto claimants = list_claimants(own);
  for (Gpu& gpu : inventory.gpus) {
    gpu.claim = try_socket(exclusive_name(gpu.uuid), connect) ? Claim::exclusive : Claim::none;
    for (int slot = 0; slot < shared_slots && gpu.claim == Claim::none; ++slot) {
      if (try_socket(slot_name(gpu.uuid, slot), connect)) gpu.claim = Claim::shared;
    }
    gpu.claimants.clear();
    for (const auto& [key, claimant] : claimants) {
      if (key.first == gpu.uuid) gpu.claimants.push_back(claimant);
    }
  }
}

GpuClaim::GpuClaim(const std::string& uuid, bool exclusive, Ticket ticket, const ClaimLock& /*lock*/)
    : claim(exclusive ? try_socket(exclusive_name(uuid), bind) : FileDescriptor()),
      holder(announce(uuid, "holds", ticket)) {
  for (int slot = 0; slot < shared_slots && !claim; ++slot) claim = try_socket(slot_name(uuid, slot), bind);
}

FileDescriptor join_queue(const std::string& uuid, Ticket ticket) { return announce(uuid, "waits", ticket); }

}  // namespace gputrain
