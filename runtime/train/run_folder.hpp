// The folder that a run writes: its name, its rules, and its text files.
#pragma once

#include <gputrain/train.hpp>

#include "runtime/config/settings.hpp"
#include "runtime/support/posix.hpp"

namespace gputrain {

class RunFolder {
 public:
  static constexpr const char* final_weights = "model.safetensors";
  static constexpr const char* best_weights = "best.safetensors";

  // Throws InputError if `create` would, and changes nothing.
  static void check(const Settings& settings, bool overwrite);
  static RunFolder create(const Settings& settings, const Plan& plan, bool overwrite);

  const fs::path& path() const { return path_; }

  void write(const Plan& plan) const;
  void append(const Progress& progress) const;
  void append(const Validation& validation) const;
  void write(const Summary& summary) const;
  // Best effort, since the folder may be what failed.
  void write_failure(const std::string& message) const;

 private:
  explicit RunFolder(fs::path path);

  fs::path path_;
  FileDescriptor lock_;
};

}  // namespace gputrain
