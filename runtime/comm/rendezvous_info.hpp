// How the other tasks find the leader: a file in the run folder, which only its owner can read.
#pragma once

#include "runtime/base/files.hpp"
#include "runtime/os/task_context.hpp"

namespace gputrain {

struct RendezvousInfo {
  static constexpr std::size_t max_token_size = 128;

  std::string id;     // the leader says it first, so that a leftover file leads nobody to a stranger
  std::string token;  // a guest answers with it
  std::vector<Address> addresses;

  static RendezvousInfo with_random_token();
  // Of a run that meets at an address with $GPUTRAIN_TOKEN, and so needs no file.
  static std::optional<RendezvousInfo> agreed_beforehand(const TaskContext& task);

  std::string text() const;
  static std::optional<RendezvousInfo> parse(std::string_view text);
  static std::optional<RendezvousInfo> read(const fs::path& file);
};

// Throws InputError if no file could be written there.
fs::path invitation_path(const fs::path& folder, const TaskContext& task);

// The file, for as long as this lives. The folders that it needed go with it, unless they are in use by then.
class PostedInvitation {
 public:
  PostedInvitation(fs::path file, const RendezvousInfo& invitation);
  PostedInvitation(const PostedInvitation&) = delete;
  ~PostedInvitation();

 private:
  fs::path file_, existing_ancestor_;
};

}  // namespace gputrain
