// A lock is a numbered file that names its owner and counts its heartbeats. Taking over from a dead owner
// means creating the next number, which only one contender can do.
#include "runtime/run/folder_lock.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

constexpr double heartbeat_interval_s = 0.5;
constexpr double heartbeat_timeout_s = 10;

// Identifies this boot of the machine and this PID namespace, within which a process id is unambiguous.
std::string pid_namespace_id() {
  std::error_code error;
  return read_first_line("/proc/sys/kernel/random/boot_id").value_or(host_name()) +
         fs::read_symlink("/proc/self/ns/pid", error).string();
}

// Returns a process's start time, which distinguishes it from a later process with the same id. Returns
// nothing if the process has ended or is hidden from this user.
std::optional<std::string> process_start_time(const std::string& pid) {
  const std::vector<std::string> status = process_status(pid);
  constexpr std::size_t start_time = 19;
  return status.size() > start_time && status.front() != "Z" ? std::optional(status[start_time])
                                                             : std::nullopt;
}

std::string this_process_id() {
  const std::string pid = std::to_string(getpid());
  return fmt::format("{} {} {} {}", pid_namespace_id(), getuid(), pid, process_start_time(pid).value_or("?"));
}

// An owner on this machine is looked up in /proc. Any other owner is alive if its heartbeat count changes
// before the timeout.
bool has_live_owner(const fs::path& file) {
  const std::optional<std::string> first_seen = read_first_line(file);
  const std::vector<std::string> owner = split(first_seen.value_or(""), ' ');
  if (owner.size() == 5 && owner[0] == pid_namespace_id() && owner[1] == std::to_string(getuid()) &&
      owner[3] != "?")
    return process_start_time(owner[2]) == owner[3];
  // The file is reopened for each read, since NFS shows another machine's writes only after an open.
  for (const Stopwatch waited; waited.seconds() < heartbeat_timeout_s && fs::exists(file);) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    if (const auto seen = read_first_line(file); seen && seen != first_seen) return true;
  }
  return false;
}

std::map<int, fs::path> list_lock_files(const fs::path& folder) {
  std::map<int, fs::path> locks;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(FolderLock::file_prefix)) continue;
    if (const auto number = parse_number<std::uint16_t>(name.substr(FolderLock::file_prefix.size())))
      locks[*number] = entry.path();
  }
  return locks;
}

// Overwrites the lock file in place, which also works on a full disk.
bool write_heartbeat(const FileDescriptor& file, const std::string& owner, std::uint64_t count) {
  const std::string line = fmt::format("{} {:012}\n", owner, count);
  return pwrite(file.get(), line.data(), line.size(), 0) == std::ssize(line);
}

}  // namespace

std::unique_ptr<FolderLock> FolderLock::try_lock(const fs::path& folder) {
  const std::map<int, fs::path> earlier = list_lock_files(folder);
  if (std::ranges::any_of(earlier, [](const auto& lock) { return has_live_owner(lock.second); }))
    return nullptr;
  const auto number = static_cast<std::uint16_t>(earlier.empty() ? 1 : earlier.rbegin()->first + 1);
  const fs::path file = folder / fmt::format("{}{}", file_prefix, number);
  const FileDescriptor created(open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!created && errno == EEXIST) return nullptr;
  const std::string owner = this_process_id();
  if (!created || !write_heartbeat(created, owner, 0)) {
    const std::error_code cause(errno, std::generic_category());
    if (created) unlink(file.c_str());
    throw fs::filesystem_error("lock", cause);
  }
  auto lock = std::make_unique<FolderLock>(file, owner);
  // While this process waited on a dead owner, a second run may have locked and unlocked the folder, and a
  // third may have started again at number 1.
  for (const auto& [other_number, other] : list_lock_files(folder)) {
    if (other != file && !earlier.contains(other_number) && has_live_owner(other)) return nullptr;
    if (other != file) fs::remove(other);
  }
  return lock;
}

bool FolderLock::is_locked(const fs::path& folder) {
  return std::ranges::any_of(list_lock_files(folder),
                             [](const auto& lock) { return has_live_owner(lock.second); });
}

FolderLock::FolderLock(fs::path file, std::string owner) : file_(std::move(file)), owner_(std::move(owner)) {
  ticker_.emplace(heartbeat_interval_s, [this] {
    const std::scoped_lock lock(mutex_);
    heartbeat();
  });
}

FolderLock::~FolderLock() {
  ticker_.reset();
  heartbeat();
  if (is_held_) unlink(file_.c_str());
}

bool FolderLock::is_held() {
  const std::scoped_lock lock(mutex_);
  // After the process was suspended, the caller may wake before the heartbeat thread does.
  if (since_heartbeat_.seconds() > 2 * heartbeat_interval_s) heartbeat();
  return is_held_;
}

void FolderLock::heartbeat() {
  since_heartbeat_ = {};
  const FileDescriptor file(open(file_.c_str(), O_RDWR | O_CLOEXEC));
  if (!file && errno != ENOENT) return;  // A transient file system error does not lose the lock.
  if (!file || !read_first_line(file_).value_or(owner_).starts_with(owner_)) is_held_ = false;
  if (is_held_) write_heartbeat(file, owner_, ++heartbeat_count_);
}

}  // namespace gputrain
