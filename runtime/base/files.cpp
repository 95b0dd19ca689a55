#include "runtime/base/files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <regex>
#include <utility>

#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

FileDescriptor open_to_write(const fs::path& file, int mode, fs::perms permissions = fs::perms{0666}) {
  FileDescriptor output(
      open(file.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | mode, static_cast<mode_t>(permissions)));
  if (!output) fail_to_write(file);
  return output;
}

void write_all(const FileDescriptor& output, const fs::path& file, std::string_view contents) {
  while (!contents.empty()) {
    const ssize_t written = retrying([&] { return write(output.get(), contents.data(), contents.size()); });
    if (written < 0) fail_to_write(file);
    contents.remove_prefix(written);
  }
}

[[noreturn]] void fail_to_read_file(const fs::path& file, std::string_view what, const std::string& cause) {
  throw InputError(fmt::format("cannot read {} {}: {}\ncheck the path", what, file.string(), cause));
}

FileStamp stamp_from(const struct stat& status) {
  const std::uint64_t seconds = status.st_mtim.tv_sec;
  return {status.st_size, static_cast<std::int64_t>(seconds * 1'000'000'000 + status.st_mtim.tv_nsec)};
}

}  // namespace

FileStamp FileStamp::of(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 ? stamp_from(status) : FileStamp{};
}

FileStamp FileStamp::of(const fs::path& file) {
  struct stat status {};
  return stat(file.c_str(), &status) == 0 ? stamp_from(status) : FileStamp{};
}

std::string read_file(const fs::path& file, std::string_view what, std::size_t max_bytes) {
  const auto fail = [&](const std::string& cause) { fail_to_read_file(file, what, cause); };
  const FileDescriptor input(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  if (!input) fail(errno_text());
  const auto check_size = [&](std::size_t size) {
    if (size > max_bytes) fail("it is larger than the limit of " + human_bytes(max_bytes));
  };
  struct stat status {};
  fstat(input.get(), &status);
  check_size(status.st_size);
  // A pipe reports no size, so the buffer grows while it is read.
  std::string contents(status.st_size + 1, '\0');
  std::size_t size = 0;
  while (const ssize_t count =
             retrying([&] { return read(input.get(), &contents[size], contents.size() - size); })) {
    if (count < 0) fail(errno_text());
    check_size(size += count);
    if (size == contents.size()) contents.resize(2 * size + 4096);
  }
  contents.resize(size);
  return contents;
}

// O_NONBLOCK keeps the opening of a named pipe from waiting for a writer.
InputFile::InputFile(fs::path path, std::string what)
    : path_(std::move(path)),
      what_(std::move(what)),
      descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status {};
  if (!descriptor_ || fstat(descriptor_.get(), &status) < 0) fail_to_read_file(path_, what_, errno_text());
  if (!S_ISREG(status.st_mode))
    fail_to_read_file(path_, what_,
                      S_ISDIR(status.st_mode) ? "it is a folder" : "it is a pipe or a device, not a file");
  stamp_ = stamp_from(status);
}

void InputFile::read(std::uint64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = retrying(
        [&] { return pread(descriptor_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)); });
    if (count <= 0)
      fail_to_read_file(path_, what_, count < 0 ? errno_text() : "it was cut short while being read");
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void InputFile::read_unchanged(std::uint64_t offset, std::span<std::byte> bytes) const {
  read(offset, bytes);
  if (FileStamp::of(descriptor_.get()).digest() != stamp_.digest()) fail_as_changed(path_);
}

std::string InputFile::read_string(std::uint64_t offset, std::size_t count) const {
  std::string text(std::min(count, size() - std::min(offset, size())), '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

void fail_to_write(const fs::path& file) {
  throw RunError(fmt::format(
      "cannot write {}: {}\ncheck that the folder exists, and its free space, quota and permissions",
      file.string(), errno_text()));
}

void fail_as_changed(const fs::path& file) {
  throw InputError(file.string() +
                   " was written to while it was in use\nleave it as it is until the run ends");
}

void fail_to_read(const fs::filesystem_error& error) {
  throw InputError(fmt::format("cannot read {}: {}\ncheck the path, and the permissions of its folders",
                               error.path1().empty() ? "the working folder" : error.path1().string(),
                               error.code().message()));
}

bool is_folder(const fs::path& path) {
  std::error_code broken_link;
  return fs::is_directory(path, broken_link);
}

bool is_same_file(const fs::path& first, const fs::path& second) {
  std::error_code absent;
  return fs::equivalent(first, second, absent);
}

std::optional<std::string> read_first_line(const fs::path& file) {
  std::ifstream input(file);
  std::string line;
  return std::getline(input, line) ? std::optional(line) : std::nullopt;
}

std::vector<std::string> process_status(const std::string& pid) {
  const std::string line = read_first_line("/proc/" + pid + "/stat").value_or("");
  const std::size_t name_end = line.rfind(") ");
  return name_end == std::string::npos ? std::vector<std::string>() : split(line.substr(name_end + 2), ' ');
}

StagedFile::StagedFile(fs::path file, fs::perms permissions)
    : file_(std::move(file)), partial_(fs::path(file_) += partial_suffix) {
  const std::lock_guard lock(staged_files().mutex);
  descriptor_ = open_to_write(partial_, O_TRUNC, permissions);
  staged_files().paths.insert(partial_);
}

StagedFile::~StagedFile() {
  const std::lock_guard lock(staged_files().mutex);
  if (!is_finished_) unlink(partial_.c_str());
  staged_files().paths.extract(partial_);
}

// The disk starts on a large file while the rest is produced, instead of only in `finish`.
void StagedFile::append(std::string_view bytes) {
  constexpr std::size_t bytes_per_writeback = 32 << 20;
  write_all(descriptor_, partial_, bytes);
  if ((unsent_bytes_ += bytes.size()) < bytes_per_writeback) return;
  unsent_bytes_ = 0;
  sync_file_range(descriptor_.get(), 0, 0, SYNC_FILE_RANGE_WRITE);  // `finish` reports any failure.
}

void StagedFile::overwrite(std::uint64_t offset, std::string_view bytes) {
  if (lseek(descriptor_.get(), static_cast<off_t>(offset), SEEK_SET) < 0) fail_to_write(partial_);
  append(bytes);
}

void StagedFile::finish() {
  // NFS reports a failed write only at fsync.
  if (fsync(descriptor_.get()) < 0 && errno != EINVAL) fail_to_write(file_);
  is_finished_ = true;
}

void stage_file(const fs::path& file, std::string_view contents, fs::perms permissions) {
  StagedFile staged(file, permissions);
  staged.append(contents);
  staged.finish();
}

void commit_file(const fs::path& file, const fs::path& staged_as) {
  const fs::path partial = fs::path(staged_as.empty() ? file : staged_as) += partial_suffix;
  if (rename(partial.c_str(), file.c_str()) < 0) {
    const int cause = errno;
    unlink(partial.c_str());
    errno = cause;
    fail_to_write(file);
  }
  sync_to_disk(fs::absolute(file).parent_path());
}

// The latest folder's list is kept, since listing a folder for each of its many masks would take quadratic
// time.
fs::path own_staging_name(const fs::path& file) {
  thread_local fs::path listed_folder;
  thread_local std::vector<fs::path> abandoned;
  std::error_code ignored;
  if (const fs::path folder = fs::absolute(file).parent_path();
      std::exchange(listed_folder, folder) != folder) {
    abandoned.clear();
    std::copy_if(fs::directory_iterator(folder, ignored), {}, std::back_inserter(abandoned), is_abandoned);
  }
  for (const fs::path& left : abandoned) {
    if (left.filename().string().starts_with(file.filename().string() + "@") && is_abandoned(left))
      fs::remove(left, ignored);
  }
  return fmt::format("{}@{}-{}", file.string(), host_name(), gettid());
}

// A process on another machine cannot be looked up, so its file counts as abandoned after a day without a
// write.
bool is_abandoned(const fs::path& file) {
  static const std::regex staged(R"(.*@([^@]*)-(\d{1,9})\.partial)");
  const std::string name = file.filename();
  std::smatch parts;
  if (!name.ends_with(partial_suffix) || !std::regex_match(name, parts, staged)) return false;
  if (parts[1] == host_name()) return kill(std::stoi(parts[2]), 0) < 0 && errno == ESRCH;
  std::error_code gone;
  const fs::file_time_type written = fs::last_write_time(file, gone);
  return !gone && written < fs::file_time_type::clock::now() - std::chrono::days(1);
}

void replace_file(const fs::path& file, std::string_view contents) {
  stage_file(file, contents);
  commit_file(file);
}

fs::perms permissions_like(const fs::path& file) {
  struct stat status {};
  return static_cast<fs::perms>(stat(file.c_str(), &status) == 0 ? status.st_mode & 0666 : 0666);
}

bool is_written_through(const fs::path& file) {
  struct stat status {};
  return lstat(file.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
}

void write_output(const fs::path& file, std::string_view contents) {
  if (is_written_through(file)) return write_all(open_to_write(file, O_TRUNC), file, contents);
  const fs::path staged = own_staging_name(file);
  stage_file(staged, contents, permissions_like(file));
  commit_file(file, staged);
}

void sync_to_disk(const fs::path& path) {
  const FileDescriptor opened(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (opened && fsync(opened.get()) < 0 && errno != EINVAL && errno != EBADF) fail_to_write(path);
}

void append_to_file(const fs::path& file, std::string_view contents) {
  write_all(open_to_write(file, O_APPEND), file, contents);
}

FileDescriptor lock_file(const fs::path& file, fs::perms permissions) {
  fs::create_directories(file.parent_path());
  FileDescriptor lock(open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, static_cast<mode_t>(permissions)));
  retrying([&] { return flock(lock.get(), LOCK_EX); });
  return lock;
}

std::optional<fs::path> xdg_folder(const char* variable, const char* under_home) {
  const fs::path chosen = environment_variable(variable).value_or("");
  if (chosen.is_absolute()) return chosen / "gputrain";
  const fs::path home = environment_variable("HOME").value_or("");
  return home.empty() ? std::nullopt : std::optional(home / under_home / "gputrain");
}

}  // namespace gputrain
