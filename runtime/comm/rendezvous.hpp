// The rendezvous, by which tasks and ranks find the coordinator and connect to it. In its TCP handshake the
// server sends its id, the client sends the token and a PeerHello, and the server replies with a TaskResult.
// The three records have fixed sizes that are the same in every version. A client with a wrong token is
// dropped before the rest of its record is parsed.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "runtime/base/files.hpp"
#include "runtime/os/channel.hpp"
#include "runtime/os/task_context.hpp"

namespace gputrain {

// What a task needs to connect to the coordinator. A file in the run folder, which only its owner can read,
// publishes it.
struct RendezvousInfo {
  static constexpr std::size_t max_token_size = 128;

  // The server sends the id first, so that a stale file cannot make a client give its token to another
  // server.
  std::string id;
  std::string token;  // The secret that a client must send.
  std::vector<Address> addresses;

  static RendezvousInfo with_random_token();
  // Returns the info given by --rendezvous and $GPUTRAIN_TOKEN, if both are set. Such a run needs no file.
  static std::optional<RendezvousInfo> from_environment(const TaskContext& task);

  // Formats the info as the line that `parse` reads: the id, the token and the addresses.
  std::string text() const;
  static std::optional<RendezvousInfo> parse(std::string_view text);
  static std::optional<RendezvousInfo> read(const fs::path& file);
};

// Returns the path of the launch's rendezvous file. Throws InputError if the folder is not writable.
fs::path rendezvous_file_path(const fs::path& folder, const TaskContext& task);

// Writes the rendezvous file, and removes it on destruction, along with the folders that were created for it
// if they are empty.
class RendezvousFile {
 public:
  RendezvousFile(fs::path file, const RendezvousInfo& info);
  RendezvousFile(const RendezvousFile&) = delete;
  ~RendezvousFile();

 private:
  fs::path file_, existing_ancestor_;
};

// How a client identifies itself. An agent connects once for itself, and once for each of its ranks whenever
// it starts workers.
struct PeerHello {
  std::string version;
  int number = 0;  // The index of the task or the rank that is connecting.
  int task_count = 0;

  static std::optional<PeerHello> parse(std::string_view text);
};

// A callback that runs several times a second during a wait, with the seconds waited so far. It throws to
// abandon the wait.
using WaitCallback = std::function<void(double seconds)>;

class RendezvousServer {
 public:
  // Starts listening, and replaces the addresses in `info` with those at which the server can be reached.
  RendezvousServer(const TaskContext& task, RendezvousInfo info);

  const RendezvousInfo& info() const { return info_; }

  // Accepts peers, removing each one's number from `expected`, until that set is empty. Every peer is then
  // told that it was accepted or, if this function throws, what the error was.
  std::map<int, Channel> accept_peers(std::set<int>& expected, const WaitCallback& on_wait) const;

 private:
  int task_count_;
  RendezvousInfo info_;
  FileDescriptor listener_;
};

// Connects to the server and sends the hello. Returns nothing if the server does not answer at any of its
// addresses.
std::optional<Channel> connect_to_rendezvous(const RendezvousInfo& info, int number, int task_count);
// Blocks until the server has accepted all peers. Throws the server's error if it reports one.
void wait_until_accepted(const Channel& channel, const WaitCallback& on_wait);

}  // namespace gputrain
