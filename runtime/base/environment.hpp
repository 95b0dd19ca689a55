// Reads environment variables, such as those that launchers and schedulers set.
#pragma once

#include "runtime/base/posix.hpp"
#include "runtime/base/text.hpp"

namespace gputrain {

// Returns "" if the variable is not set.
inline std::string text_variable(const char* name) { return environment_variable(name).value_or(""); }

// Returns nothing if the variable is not set or is not an integer.
inline std::optional<int> number_variable(const char* name) { return parse_number<int>(text_variable(name)); }

}  // namespace gputrain
