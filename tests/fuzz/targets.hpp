// Each of our parsers as a function of bytes. It may refuse them, and do nothing else but return.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "runtime/config/settings.hpp"

namespace gputrain {

const std::map<std::string, std::function<void(const std::string&)>>& fuzz_targets();

// Returns whether the target has accepted the input. It lets every exception through but a refusal.
bool run_fuzz_target(const std::string& name, const std::string& bytes);

// Throws std::logic_error unless reading the settings' resolved config gives the same again, as a resume
// needs.
void check_resolves_to_itself(const Settings& settings);

}  // namespace gputrain
