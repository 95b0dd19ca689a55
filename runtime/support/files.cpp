#include "runtime/support/files.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <fstream>

#include "runtime/support/posix.hpp"
#include "runtime/support/text.hpp"

namespace gputrain {
namespace {

[[noreturn]] void fail_to_write(const fs::path& file) {
  throw RunError(fmt::format("cannot write {}: {}\ncheck the folder's free space, quota and permissions",
                             file.string(), errno_text()));
}

FileDescriptor write_to(const fs::path& file, int mode, std::string_view contents) {
  FileDescriptor output(open(file.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | mode, 0666));
  if (!output) fail_to_write(file);
  while (!contents.empty()) {
    const ssize_t written = retrying([&] { return write(output.get(), contents.data(), contents.size()); });
    if (written < 0) fail_to_write(file);
    contents.remove_prefix(written);
  }
  return output;
}

}  // namespace

std::string read_file(const fs::path& file, std::string_view what, std::size_t max_bytes) {
  const auto fail = [&](const std::string& cause) {
    throw InputError(fmt::format("cannot read {} {}: {}\ncheck the path", what, file.string(), cause));
  };
  const FileDescriptor input(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  if (!input) fail(errno_text());
  std::string contents;
  std::string chunk(1 << 16, '\0');
  while (const ssize_t count = retrying([&] { return read(input.get(), chunk.data(), chunk.size()); })) {
    if (count < 0) fail(errno_text());
    contents.append(chunk, 0, count);
    if (contents.size() > max_bytes)
      fail("it is larger than the limit of " + human_bytes(static_cast<double>(max_bytes)));
  }
  return contents;
}

std::optional<std::string> read_first_line(const fs::path& file) {
  std::ifstream input(file);
  std::string line;
  return std::getline(input, line) ? std::optional(line) : std::nullopt;
}

void replace_file(const fs::path& file, std::string_view contents) {
  const fs::path partial = fs::path(file) += partial_suffix;
  try {
    // NFS reports a failed write only at fsync.
    if (fsync(write_to(partial, O_TRUNC, contents).get()) < 0 && errno != EINVAL) fail_to_write(file);
    if (rename(partial.c_str(), file.c_str()) < 0) fail_to_write(file);
  } catch (const RunError&) {
    unlink(partial.c_str());
    throw;
  }
}

void append_to_file(const fs::path& file, std::string_view contents) { write_to(file, O_APPEND, contents); }

std::optional<fs::path> xdg_folder(const char* variable, const char* under_home) {
  const fs::path chosen = environment_variable(variable).value_or("");
  if (chosen.is_absolute()) return chosen / "gputrain";
  const fs::path home = environment_variable("HOME").value_or("");
  return home.empty() ? std::nullopt : std::optional(home / under_home / "gputrain");
}

}  // namespace gputrain
