// The programs and the module that are installed with gputrain. They serve only their own version.
#pragma once

#include "runtime/base/build_info.hpp"
#include "runtime/os/process.hpp"

namespace gputrain {

// Beside the program or library that this code is in, or where an installation has it. Throws RunError.
fs::path helper_file(const std::string& name);
// With the version as its first argument.
Command helper_command(const std::string& name);

// For a helper's main. If it is false, the helper has said why.
bool is_started_by_own_version(const std::string& name, int argc, char** argv);
std::string other_version(const std::string& name);

}  // namespace gputrain
