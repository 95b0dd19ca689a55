// Finds the helpers that are installed with gputrain: the worker and probe programs, and the GPU module. A
// helper works only with the same version of gputrain.
#pragma once

#include "runtime/base/build_info.hpp"
#include "runtime/os/process.hpp"

namespace gputrain {

// Returns the path of a helper, which is beside the running binary or in the installation's helper folder.
// Throws RunError if it is in neither.
fs::path helper_file(const std::string& name);
// Returns the command that starts a helper program, with gputrain's version as the first argument.
Command helper_command(const std::string& name);

// A helper's `main` calls this function to check its first argument. On a mismatch, it prints the reason and
// returns false.
bool is_started_by_own_version(const std::string& name, int argc, char** argv);
// Returns the message for a helper whose version differs from gputrain's.
std::string other_version(const std::string& name);

}  // namespace gputrain
