// Creates, publishes and reads the address and token with which a run's tasks connect to task 0, the
// coordinator.
#include "runtime/comm/rendezvous_info.hpp"

#include <fcntl.h>

#include <random>

#include "runtime/base/environment.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/run/folder_rules.hpp"

namespace gputrain {
namespace {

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

}  // namespace gputrain
