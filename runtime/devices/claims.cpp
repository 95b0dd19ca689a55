// Takes and reads claims, the advisory locks on GPUs. Binding an abstract Unix socket takes a claim, and
// connecting to it tests whether someone holds it.
#include "runtime/devices/claims.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <chrono>
#include <set>
#include <thread>

#include "runtime/base/stopwatch.hpp"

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

std::string slot_name(const Gpu& gpu, int slot) { return gpu.uuid + "/" + std::to_string(slot); }
std::string exclusive_name(const Gpu& gpu) { return gpu.uuid + "/exclusive"; }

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

void read_claims(Inventory& inventory) {
  for (Gpu& gpu : inventory.gpus) {
    gpu.claim = try_socket(exclusive_name(gpu), connect) ? Claim::exclusive : Claim::none;
    for (int slot = 0; slot < shared_slots && gpu.claim == Claim::none; ++slot) {
      if (try_socket(slot_name(gpu, slot), connect)) gpu.claim = Claim::shared;
    }
  }
}

std::vector<FileDescriptor> take_claims(const std::vector<Gpu>& gpus, bool exclusive,
                                        const ClaimLock& /*lock*/) {
  std::vector<FileDescriptor> claims;
  std::set<std::string> claimed;
  for (const Gpu& gpu : gpus) {
    if (!claimed.insert(gpu.uuid).second) continue;
    FileDescriptor claim = exclusive ? try_socket(exclusive_name(gpu), bind) : FileDescriptor();
    for (int slot = 0; slot < shared_slots && !claim; ++slot) claim = try_socket(slot_name(gpu, slot), bind);
    claims.push_back(std::move(claim));
  }
  return claims;
}

}  // namespace gputrain
