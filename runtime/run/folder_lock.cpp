// A lock is a numbered file that names its owner and counts its heartbeats. Taking over from a dead owner
// means creating the next number, which only one contender can do.
#include "runtime/run/folder_lock.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "runtime/base/posix.hpp"
#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

constexpr double seconds_between_beats = 0.5;
constexpr double silence_of_the_dead_s = 10;

// Within it, a process id means the same to everyone.
std::string process_space() {
  std::error_code error;
  return read_first_line("/proc/sys/kernel/random/boot_id").value_or(host_name()) +
         fs::read_symlink("/proc/self/ns/pid", error).string();
}

// Which tells a process from a later one with its id. Empty if it has ended, or is hidden from this user.
std::optional<std::string> start_time_of(const std::string& pid) {
  const std::vector<std::string> status = process_status(pid);
  constexpr std::size_t start_time = 19;
  return status.size() > start_time && status.front() != "Z" ? std::optional(status[start_time])
                                                             : std::nullopt;
}

std::string this_process() {
  const std::string pid = std::to_string(getpid());
  return fmt::format("{} {} {} {}", process_space(), getuid(), pid, start_time_of(pid).value_or("?"));
}

bool has_live_owner(const fs::path& file) {
  const std::optional<std::string> first_seen = read_first_line(file);
  const std::vector<std::string> owner = split(first_seen.value_or(""), ' ');
  if (owner.size() == 5 && owner[0] == process_space() && owner[1] == std::to_string(getuid()) &&
      owner[3] != "?")
    return start_time_of(owner[2]) == owner[3];
  // NFS shows another machine's writes to whoever opens the file anew.
  for (const Stopwatch waited; waited.seconds() < silence_of_the_dead_s && fs::exists(file);) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    if (const auto seen = read_first_line(file); seen && seen != first_seen) return true;
  }
  return false;
}

std::map<int, fs::path> locks_in(const fs::path& folder) {
  std::map<int, fs::path> locks;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(FolderLock::file_prefix)) continue;
    if (const auto number = parse_number<std::uint16_t>(name.substr(FolderLock::file_prefix.size())))
      locks[*number] = entry.path();
  }
  return locks;
}

// In place, which also works on a full disk.
bool write_beat(const FileDescriptor& file, const std::string& owner, std::uint64_t beats) {
  const std::string line = fmt::format("{} {:012}\n", owner, beats);
  return pwrite(file.get(), line.data(), line.size(), 0) == std::ssize(line);
}

}  // namespace

std::unique_ptr<FolderLock> FolderLock::take(const fs::path& folder) {
  const std::map<int, fs::path> earlier = locks_in(folder);
  if (std::ranges::any_of(earlier, [](const auto& lock) { return has_live_owner(lock.second); }))
    return nullptr;
  const auto number = static_cast<std::uint16_t>(earlier.empty() ? 1 : earlier.rbegin()->first + 1);
  const fs::path file = folder / fmt::format("{}{}", file_prefix, number);
  const FileDescriptor created(open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!created && errno == EEXIST) return nullptr;
  const std::string owner = this_process();
  if (!created || !write_beat(created, owner, 0)) {
    const std::error_code cause(errno, std::generic_category());
    if (created) unlink(file.c_str());
    throw fs::filesystem_error("lock", cause);
  }
  auto lock = std::make_unique<FolderLock>(file, owner);
  // While this one watched a dead owner, another may have come and gone, and a third begun again at 1.
  for (const auto& [other_number, other] : locks_in(folder)) {
    if (other != file && !earlier.contains(other_number) && has_live_owner(other)) return nullptr;
    if (other != file) fs::remove(other);
  }
  return lock;
}

FolderLock::FolderLock(fs::path file, std::string owner) : file_(std::move(file)), owner_(std::move(owner)) {
  ticker_.emplace(seconds_between_beats, [this] {
    const std::scoped_lock lock(beating_);
    beat();
  });
}

FolderLock::~FolderLock() {
  ticker_.reset();
  beat();
  if (is_held_) unlink(file_.c_str());
}

bool FolderLock::is_held() {
  const std::scoped_lock lock(beating_);
  // After a suspension the caller may well wake before the heartbeat does.
  if (since_beat_.seconds() > 2 * seconds_between_beats) beat();
  return is_held_;
}

void FolderLock::beat() {
  since_beat_ = {};
  const FileDescriptor file(open(file_.c_str(), O_RDWR | O_CLOEXEC));
  if (!file && errno != ENOENT) return;  // a passing fault of the file system
  if (!file || !read_first_line(file_).value_or(owner_).starts_with(owner_)) is_held_ = false;
  if (is_held_) write_beat(file, owner_, ++beats_);
}

}  // namespace gputrain
