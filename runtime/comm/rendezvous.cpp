#include "runtime/comm/rendezvous.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <list>
#include <thread>

#include "runtime/base/build_info.hpp"
#include "runtime/base/environment.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/base/task_result.hpp"

namespace gputrain {
namespace {

// The leader's greeting, the guest's answer (its token, then who it is), and the leader's verdict.
constexpr std::size_t greeting_size = 64;
constexpr std::size_t answer_size = RendezvousInfo::max_token_size + 64;
constexpr std::size_t task_result_size = 2048;

constexpr double seconds_to_connect = 2;
constexpr double seconds_to_answer = 10;
constexpr std::size_t max_strangers = 128;
constexpr int poll_ms = 50;

std::string padded(std::string text, std::size_t size) {
  text.resize(size, '\0');
  return text;
}

std::string greeting_for(const RendezvousInfo& invitation) {
  return padded("gputrain " + invitation.id, greeting_size);
}

// Short enough never to block. A peer that has gone shows when it is next read from.
void tell(const Channel& channel, const std::string& record) {
  send(channel.descriptor(), record.data(), record.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

std::string receive_record(const Channel& channel, std::size_t size) {
  std::string record(size, '\0');
  channel.receive_bytes(std::as_writable_bytes(std::span(record)));
  return record;
}

// In a time that does not tell how much of it was right.
bool starts_with_token(const std::string& answer, const std::string& token) {
  const std::string expected = padded(token, RendezvousInfo::max_token_size);
  int difference = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) difference |= answer[i] ^ expected[i];
  return difference == 0;
}

// A name that stands for loopback here, as Debian has it for a machine's own, does not on the other nodes.
std::string interface_for(const TaskContext& task) {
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

// Has connected, and may be anybody.
struct Caller {
  Channel channel;
  std::string answer;
  Stopwatch since_call;

  // False once it has hung up or taken too long.
  bool listen() {
    std::array<char, answer_size> bytes{};
    const ssize_t count = recv(channel.descriptor(), bytes.data(), answer_size - answer.size(), MSG_DONTWAIT);
    if (count > 0) answer.append(bytes.data(), count);
    return count > 0 || (count < 0 && errno == EAGAIN && since_call.seconds() < seconds_to_answer);
  }
};

class Reception {
 public:
  Reception(const RendezvousInfo& invitation, int task_count, std::set<int>& expected)
      : invitation_(invitation), task_count_(task_count), expected_(expected) {}

  void attend(const FileDescriptor& listener) {
    // A round late, since the signal that stopped it may be on its way to this task too.
    if (departed_)
      throw RunError(
          fmt::format("task {} ended while the run's tasks were meeting\nsee its output", *departed_));
    std::vector<pollfd> sockets;
    for (const auto& guest : guests_) sockets.push_back({guest.second.descriptor(), POLLRDHUP, 0});
    for (const Caller& caller : callers_) sockets.push_back({caller.channel.descriptor(), POLLIN, 0});
    sockets.push_back({listener.get(), POLLIN, 0});
    poll(sockets.data(), sockets.size(), poll_ms);

    auto socket = sockets.begin();
    for (const auto& guest : guests_) {
      if ((socket++)->revents != 0) departed_ = guest.first;
    }
    if (departed_) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    if (FileDescriptor accepted = accept_from(listener)) {
      tell(callers_.emplace_back(Caller{Channel(std::move(accepted))}).channel, greeting_for(invitation_));
      if (callers_.size() > expected_.size() + max_strangers) callers_.pop_front();
    }
    for (auto caller = callers_.begin(); caller != callers_.end();) {
      const bool is_there = caller->listen();
      const bool has_answered = caller->answer.size() == answer_size;
      if (has_answered && starts_with_token(caller->answer, invitation_.token)) welcome(*caller);
      caller = is_there && !has_answered ? std::next(caller) : callers_.erase(caller);
    }
  }

  // Only now is another version refused, so that no task is left to wait for a leader that has gone.
  std::map<int, Channel> close() {
    if (mismatch_) throw InputError(*mismatch_);
    tell_all({});
    return std::move(guests_);
  }

  void tell_all(const TaskResult& task_result) const {
    for (const auto& guest : guests_)
      tell(guest.second,
           padded(static_cast<char>('0' + task_result.kind) + task_result.text, task_result_size));
  }

 private:
  void welcome(Caller& caller) {
    const std::optional<PeerHello> guest =
        PeerHello::parse(caller.answer.c_str() + RendezvousInfo::max_token_size);
    if (!guest) return;
    const bool is_expected = expected_.erase(guest->number) == 1;
    guests_.emplace(is_expected ? guest->number : -1, std::move(caller.channel));
    if (guest->task_count != task_count_) {
      throw InputError(fmt::format("task {} expects {} and task 0 expects {}\ngive all the same --nodes",
                                   guest->number, counted(guest->task_count, "node"), task_count_));
    }
    if (!is_expected) {
      throw InputError(
          fmt::format("two processes came as task {}\ngive each node its own --node-rank, and runs that "
                      "start together their own --output",
                      guest->number));
    }
    if (guest->version != build::version) {
      mismatch_ = fmt::format("task {} runs gputrain {} and task 0 runs {}\nuse one version on all nodes",
                              guest->number, printable(guest->version), build::version);
    }
  }

  const RendezvousInfo& invitation_;
  int task_count_;
  std::set<int>& expected_;
  std::list<Caller> callers_;
  std::map<int, Channel> guests_;
  std::optional<std::string> mismatch_;
  std::optional<int> departed_;
};

}  // namespace

std::optional<PeerHello> PeerHello::parse(std::string_view text) {
  const std::vector<std::string> words = split(text, ' ');
  if (words.size() < 3) return std::nullopt;
  const auto number = parse_number<int>(words[1]);
  const auto task_count = parse_number<int>(words[2]);
  return number && task_count ? std::optional(PeerHello{words[0], *number, *task_count}) : std::nullopt;
}

RendezvousServer::RendezvousServer(const TaskContext& task, RendezvousInfo invitation)
    : task_count_(task.count), invitation_(std::move(invitation)) {
  const Address own{interface_for(task), task.rendezvous ? task.rendezvous->port : 0};
  listener_ = listen_on(own);
  if (!listener_) {
    throw InputError(fmt::format(
        "cannot listen on {}: {}\nname a free port, and an address of task 0's machine; GPUTRAIN_ADDRESS "
        "names the one to listen on where others reach it by another",
        printable(own.text()), errno_text()));
  }
  invitation_.addresses.clear();
  if (task.rendezvous) {
    invitation_.addresses.push_back(*task.rendezvous);
    return;
  }
  for (const std::string& host : own.host.empty() ? own_hosts() : std::vector{own.host})
    invitation_.addresses.push_back({host, port_of(listener_)});
}

std::map<int, Channel> RendezvousServer::admit(std::set<int>& expected,
                                               const WhileWaiting& while_waiting) const {
  Reception reception(invitation_, task_count_, expected);
  try {
    for (WakingClock waited; !expected.empty(); reception.attend(listener_)) while_waiting(waited.seconds());
    return reception.close();
  } catch (const std::exception& error) {
    reception.tell_all(TaskResult::of(error));
    throw;
  }
}

std::optional<Channel> knock(const RendezvousInfo& invitation, int number, int task_count) {
  for (const Address& address : invitation.addresses) {
    FileDescriptor socket = connect_to(address, seconds_to_connect);
    if (!socket) continue;
    Channel channel(std::move(socket));
    channel.set_patience(seconds_to_answer);
    try {
      if (receive_record(channel, greeting_size) != greeting_for(invitation)) continue;
    } catch (const PeerLost&) {
      continue;
    }
    const std::string who = fmt::format("{} {} {}", build::version, number, task_count);
    tell(channel, padded(padded(invitation.token, RendezvousInfo::max_token_size) + who, answer_size));
    return channel;
  }
  return std::nullopt;
}

void await_admission(const Channel& channel, const WhileWaiting& while_waiting) try {
  pollfd readable{channel.descriptor(), POLLIN, 0};
  for (WakingClock waited; poll(&readable, 1, poll_ms) <= 0;) while_waiting(waited.seconds());
  const std::string record = receive_record(channel, task_result_size);
  TaskResult{static_cast<TaskResult::Kind>(record[0] - '0'), record.c_str() + 1}.throw_as_relayed();
} catch (const PeerLost&) {
  throw RunError(
      "task 0 hung up on this one\nit has ended, or its GPUTRAIN_TOKEN is another; see its output");
}

}  // namespace gputrain
