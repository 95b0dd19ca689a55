// What a task needs to connect to the coordinator, and the file in the run folder that publishes it. Only the
// file's owner can read it.
#pragma once

#include "runtime/base/files.hpp"
#include "runtime/os/task_context.hpp"

namespace gputrain {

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

}  // namespace gputrain
