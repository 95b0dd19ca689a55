#include "runtime/devices/claims.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <chrono>
#include <set>
#include <thread>

#include "runtime/base/stopwatch.hpp"

namespace gputrain {
namespace {

// Runs that share a GPU each hold a slot, so it stays claimed whichever of them ends first.
constexpr int shared_slots = 32;

// The socket, if `operation` (bind or connect) succeeds with that name. Nothing is ever sent or read.
FileDescriptor socket_for(const std::string& name, int (*operation)(int, const sockaddr*, socklen_t)) {
  FileDescriptor socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length = ("gputrain/" + name).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  return socket && operation(socket.get(), reinterpret_cast<const sockaddr*>(&address), size) == 0
             ? std::move(socket)
             : FileDescriptor();
}

std::string slot_name(const Gpu& gpu, int slot) { return gpu.uuid + "/" + std::to_string(slot); }
std::string exclusive_name(const Gpu& gpu) { return gpu.uuid + "/exclusive"; }

}  // namespace

// It is held for a millisecond. A holder that was suspended must not block everyone, so the wait is bounded.
ClaimLock::ClaimLock() {
  constexpr double patience_s = 5;
  for (const Stopwatch waited;
       !(socket_ = socket_for("claims", bind)) && errno == EADDRINUSE && waited.seconds() < patience_s;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void read_claims(Inventory& inventory) {
  for (Gpu& gpu : inventory.gpus) {
    gpu.claim = socket_for(exclusive_name(gpu), connect) ? Claim::exclusive : Claim::none;
    for (int slot = 0; slot < shared_slots && gpu.claim == Claim::none; ++slot) {
      if (socket_for(slot_name(gpu, slot), connect)) gpu.claim = Claim::shared;
    }
  }
}

std::vector<FileDescriptor> take_claims(const std::vector<Gpu>& gpus, bool exclusive,
                                        const ClaimLock& /*lock*/) {
  std::vector<FileDescriptor> claims;
  std::set<std::string> claimed;
  for (const Gpu& gpu : gpus) {
    if (!claimed.insert(gpu.uuid).second) continue;
    FileDescriptor claim = exclusive ? socket_for(exclusive_name(gpu), bind) : FileDescriptor();
    for (int slot = 0; slot < shared_slots && !claim; ++slot) claim = socket_for(slot_name(gpu, slot), bind);
    claims.push_back(std::move(claim));
  }
  return claims;
}

}  // namespace gputrain
