#include "runtime/comm/rendezvous.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <list>
#include <random>
#include <thread>

#include "runtime/base/build_info.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/base/posix.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/base/task_result.hpp"
#include "runtime/run/folder_rules.hpp"

namespace gputrain {
namespace {

// These are the sizes in bytes of the handshake's three records.
constexpr std::size_t greeting_size = 64;
constexpr std::size_t hello_size = RendezvousInfo::max_token_size + 64;
constexpr std::size_t result_size = 2048;

constexpr double connect_timeout_s = 2;
constexpr double handshake_timeout_s = 10;
// This many unauthenticated connections are kept beyond the expected peers. The oldest is dropped first.
constexpr std::size_t max_extra_connections = 128;
constexpr int poll_ms = 50;

std::string padded(std::string text, std::size_t size) {
  text.resize(size, '\0');
  return text;
}

std::string make_greeting(const RendezvousInfo& info) { return padded("gputrain " + info.id, greeting_size); }

// A record is short enough that sending never blocks. Errors are ignored, since the next read detects a
// closed connection.
void send_record(const Channel& channel, const std::string& record) {
  send(channel.descriptor(), record.data(), record.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

std::string receive_record(const Channel& channel, std::size_t size) {
  std::string record(size, '\0');
  channel.receive_bytes(std::as_writable_bytes(std::span(record)));
  return record;
}

// Compares in constant time, so that timing does not reveal how much of the token was right.
bool starts_with_token(const std::string& hello, const std::string& token) {
  const std::string expected = padded(token, RendezvousInfo::max_token_size);
  int difference = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) difference |= hello[i] ^ expected[i];
  return difference == 0;
}

// Returns the address to listen on, or "" for all interfaces. A host name that resolves to loopback here, as
// a machine's own name does on Debian, resolves to another address on the other nodes.
std::string choose_listen_host(const TaskContext& task) {
  if (const std::string chosen = text_variable("GPUTRAIN_ADDRESS"); !chosen.empty()) return chosen;
  if (!task.rendezvous) return task.on_one_node ? "127.0.0.1" : "";
  const std::string& host = task.rendezvous->host;
  const std::vector<std::string> resolved = resolve(host);
  if (resolved.empty())
    throw InputError(fmt::format("the rendezvous host '{}' is unknown here\ngive node 0's address instead",
                                 printable(host)));
  const bool is_loopback = resolved.front().starts_with("127.") || resolved.front() == "::1";
  return is_loopback && !task.on_one_node && host != resolved.front() && host != "localhost" ? "" : host;
}

// A client that has connected and has not yet sent its token.
struct PendingClient {
  Channel channel;
  std::string hello;  // The bytes received so far.
  Stopwatch since_connect;

  // Reads the bytes that have arrived. Returns false if the client has disconnected or timed out.
  bool read_available() {
    std::array<char, hello_size> bytes{};
    const ssize_t count = recv(channel.descriptor(), bytes.data(), hello_size - hello.size(), MSG_DONTWAIT);
    if (count > 0) hello.append(bytes.data(), count);
    return count > 0 || (count < 0 && errno == EAGAIN && since_connect.seconds() < handshake_timeout_s);
  }
};

// The server's state while it accepts one set of peers.
class Acceptor {
 public:
  Acceptor(const RendezvousInfo& info, int task_count, std::set<int>& expected)
      : info_(info), task_count_(task_count), expected_(expected) {}

  // Waits briefly for activity, accepts a new connection, and reads from the pending ones.
  void poll_once(const FileDescriptor& listener) {
    // A disconnect is reported one call late, since the signal that stopped the peer may be about to reach
    // this task too.
    if (disconnected_peer_)
      throw RunError(fmt::format("task {} ended while the run's tasks were meeting\nsee its output",
                                 *disconnected_peer_));
    std::vector<pollfd> sockets;
    for (const auto& peer : peers_) sockets.push_back({peer.second.descriptor(), POLLRDHUP, 0});
    for (const PendingClient& client : pending_) sockets.push_back({client.channel.descriptor(), POLLIN, 0});
    sockets.push_back({listener.get(), POLLIN, 0});
    poll(sockets.data(), sockets.size(), poll_ms);

    auto socket = sockets.begin();
    for (const auto& peer : peers_) {
      if ((socket++)->revents != 0) disconnected_peer_ = peer.first;
    }
    if (disconnected_peer_) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    if (FileDescriptor accepted = accept_from(listener)) {
      send_record(pending_.emplace_back(PendingClient{Channel(std::move(accepted))}).channel,
                  make_greeting(info_));
      if (pending_.size() > expected_.size() + max_extra_connections) pending_.pop_front();
    }
    for (auto client = pending_.begin(); client != pending_.end();) {
      const bool is_connected = client->read_available();
      const bool is_complete = client->hello.size() == hello_size;
      if (is_complete && starts_with_token(client->hello, info_.token)) register_peer(*client);
      client = is_connected && !is_complete ? std::next(client) : pending_.erase(client);
    }
  }

  // A version mismatch is reported only after all peers have connected, so that none is left waiting for a
  // coordinator that has exited.
  std::map<int, Channel> finish() {
    if (version_mismatch_) throw InputError(*version_mismatch_);
    send_result({});
    return std::move(peers_);
  }

  void send_result(const TaskResult& result) const {
    for (const auto& peer : peers_)
      send_record(peer.second, padded(static_cast<char>('0' + result.kind) + result.text, result_size));
  }

 private:
  void register_peer(PendingClient& client) {
    const std::optional<PeerHello> peer =
        PeerHello::parse(client.hello.c_str() + RendezvousInfo::max_token_size);
    if (!peer) return;
    const bool is_expected = expected_.erase(peer->number) == 1;
    peers_.emplace(is_expected ? peer->number : -1, std::move(client.channel));
    if (peer->task_count != task_count_) {
      throw InputError(fmt::format("task {} expects {} and task 0 expects {}\ngive all the same --nodes",
                                   peer->number, counted(peer->task_count, "node"), task_count_));
    }
    if (!is_expected) {
      throw InputError(
          fmt::format("two processes came as task {}\ngive each node its own --node-rank, and runs that "
                      "start together their own --output",
                      peer->number));
    }
    if (peer->version != build::version) {
      version_mismatch_ =
          fmt::format("task {} runs gputrain {} and task 0 runs {}\nuse one version on all nodes",
                      peer->number, printable(peer->version), build::version);
    }
  }

  const RendezvousInfo& info_;
  int task_count_;
  std::set<int>& expected_;
  std::list<PendingClient> pending_;
  std::map<int, Channel> peers_;
  std::optional<std::string> version_mismatch_;
  std::optional<int> disconnected_peer_;
};

std::string random_hex() {
  std::random_device source("/dev/urandom");
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", source(), source(), source(), source());
}

fs::path nearest_existing_ancestor(fs::path path) {
  for (std::error_code error; !fs::exists(path, error) && path.has_relative_path();)
    path = path.parent_path();
  return path;
}

}  // namespace

RendezvousInfo RendezvousInfo::with_random_token() { return {random_hex(), random_hex()}; }

std::optional<RendezvousInfo> RendezvousInfo::from_environment(const TaskContext& task) {
  const std::string token = text_variable("GPUTRAIN_TOKEN");
  if (!task.rendezvous || token.empty()) return std::nullopt;
  if (token.size() > max_token_size)
    throw InputError(
        fmt::format("GPUTRAIN_TOKEN is longer than {} characters\nuse a shorter one", max_token_size));
  return RendezvousInfo{"agreed", token, {*task.rendezvous}};
}

std::string RendezvousInfo::text() const {
  std::string line = id + " " + token;
  for (const Address& address : addresses) line += " " + address.text();
  return line;
}

std::optional<RendezvousInfo> RendezvousInfo::parse(std::string_view text) {
  const std::vector<std::string> words = split(trimmed(text), ' ');
  if (words.size() < 3 || words[1].size() > max_token_size) return std::nullopt;
  RendezvousInfo info{words[0], words[1]};
  for (std::size_t i = 2; i < words.size(); ++i) {
    if (const auto address = Address::parse(words[i])) info.addresses.push_back(*address);
  }
  return info;
}

std::optional<RendezvousInfo> RendezvousInfo::read(const fs::path& file) {
  // Opening the folder makes NFS drop its cached answer that the file does not exist.
  const FileDescriptor folder(
      open(nearest_existing_ancestor(file.parent_path()).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return parse(read_first_line(file).value_or(""));
}

fs::path rendezvous_file_path(const fs::path& folder, const TaskContext& task) {
  // Every task makes this check, since without the file the coordinator could not tell the others of the
  // error.
  const fs::path existing = nearest_existing_ancestor(folder);
  if (access((existing / ".").c_str(), W_OK) < 0)
    throw_unwritable(folder, fs::filesystem_error("access", {errno, std::generic_category()}));
  return folder / (".meeting-" + fingerprint(task.key));
}

RendezvousFile::RendezvousFile(fs::path file, const RendezvousInfo& info)
    : file_(std::move(file)), existing_ancestor_(nearest_existing_ancestor(file_.parent_path())) {
  std::error_code ignored_error;
  fs::create_directories(file_.parent_path(), ignored_error);
  stage_file(file_, info.text() + "\n", fs::perms::owner_read | fs::perms::owner_write);
  commit_file(file_);
}

RendezvousFile::~RendezvousFile() {
  std::error_code not_empty;
  for (fs::path path = file_; path != existing_ancestor_ && fs::remove(path, not_empty);)
    path = path.parent_path();
}

std::optional<PeerHello> PeerHello::parse(std::string_view text) {
  const std::vector<std::string> words = split(text, ' ');
  if (words.size() < 3) return std::nullopt;
  const auto number = parse_number<int>(words[1]);
  const auto task_count = parse_number<int>(words[2]);
  return number && task_count ? std::optional(PeerHello{words[0], *number, *task_count}) : std::nullopt;
}

RendezvousServer::RendezvousServer(const TaskContext& task, RendezvousInfo info)
    : task_count_(task.count), info_(std::move(info)) {
  const Address local{choose_listen_host(task), task.rendezvous ? task.rendezvous->port : 0};
  listener_ = listen_on(local);
  if (!listener_) {
    throw InputError(fmt::format(
        "cannot listen on {}: {}\nname a free port, and an address of task 0's machine; GPUTRAIN_ADDRESS "
        "names the one to listen on where others reach it by another",
        printable(local.text()), errno_text()));
  }
  info_.addresses.clear();
  if (task.rendezvous) {
    info_.addresses.push_back(*task.rendezvous);
    return;
  }
  for (const std::string& host : local.host.empty() ? own_hosts() : std::vector{local.host})
    info_.addresses.push_back({host, port_of(listener_)});
}

std::map<int, Channel> RendezvousServer::accept_peers(std::set<int>& expected,
                                                      const WaitCallback& on_wait) const {
  Acceptor acceptor(info_, task_count_, expected);
  try {
    for (WakingClock waited; !expected.empty(); acceptor.poll_once(listener_)) on_wait(waited.seconds());
    return acceptor.finish();
  } catch (const std::exception& error) {
    acceptor.send_result(TaskResult::of(error));
    throw;
  }
}

std::optional<Channel> connect_to_rendezvous(const RendezvousInfo& info, int number, int task_count) {
  for (const Address& address : info.addresses) {
    FileDescriptor socket = connect_to(address, connect_timeout_s);
    if (!socket) continue;
    Channel channel(std::move(socket));
    channel.set_patience(handshake_timeout_s);
    try {
      if (receive_record(channel, greeting_size) != make_greeting(info)) continue;
    } catch (const PeerLost&) {
      continue;
    }
    const std::string identity = fmt::format("{} {} {}", build::version, number, task_count);
    send_record(channel, padded(padded(info.token, RendezvousInfo::max_token_size) + identity, hello_size));
    return channel;
  }
  return std::nullopt;
}

void wait_until_accepted(const Channel& channel, const WaitCallback& on_wait) try {
  pollfd readable{channel.descriptor(), POLLIN, 0};
  for (WakingClock waited; poll(&readable, 1, poll_ms) <= 0;) on_wait(waited.seconds());
  const std::string record = receive_record(channel, result_size);
  TaskResult{static_cast<TaskResult::Kind>(record[0] - '0'), record.c_str() + 1}.throw_as_relayed();
} catch (const PeerLost&) {
  throw RunError(
      "task 0 hung up on this one\nit has ended, or its GPUTRAIN_TOKEN is another; see its output");
}

}  // namespace gputrain
