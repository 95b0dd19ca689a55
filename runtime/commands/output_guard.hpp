// Keeps the file that a command writes from replacing anything that the user would miss. Every function
// throws InputError.
#pragma once

#include <functional>

#include "runtime/run/weights_file.hpp"

namespace gputrain {

class OutputGuard {
 public:
  // Returns whether a file that starts with these bytes is of the kind that the command writes.
  using IsOwnKind = std::function<bool(std::string_view start)>;

  explicit OutputGuard(bool overwrite) : overwrite_(overwrite) {}

  // `path` is a file, a folder or a pattern that the command reads.
  void protect(const fs::path& path) { inputs_.push_back(path); }
  // These protect every path in a resolved config, and all that a model or its run reads.
  void protect_paths_in(const std::string& resolved_yaml);
  void protect(const StoredModel& model);
  void protect_inputs_of_run(const fs::path& folder);

  // Refuses an input and a run folder's own file. Any other file must be of the command's kind, unless the
  // user has asked to overwrite it.
  void check(const fs::path& output, const IsOwnKind& is_own_kind) const;

  // Refuses a folder for new pictures that lies in a folder of data, which they would become part of.
  void check_folder_for_pictures(const fs::path& folder) const;

 private:
  bool is_input(const fs::path& file, bool is_of_own_kind) const;

  bool overwrite_;
  std::vector<fs::path> inputs_, data_;     // The second has those inputs that a config names as data.
  std::vector<fs::path> manifest_folders_;  // Any picture in them may be listed.
};

inline bool is_npy(std::string_view start) { return start.starts_with("\x93NUMPY"); }

}  // namespace gputrain
