// The variables that launchers and schedulers set.
#pragma once

#include "runtime/base/posix.hpp"
#include "runtime/base/text.hpp"

namespace gputrain {

inline std::string text_variable(const char* name) { return environment_variable(name).value_or(""); }

inline std::optional<int> number_variable(const char* name) { return parse_number<int>(text_variable(name)); }

}  // namespace gputrain
