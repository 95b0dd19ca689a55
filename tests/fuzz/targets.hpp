// Each of our parsers as a function of bytes. It may refuse them, and do nothing else but return.
#pragma once

#include <functional>
#include <map>
#include <string>

namespace gputrain {

const std::map<std::string, std::function<void(const std::string&)>>& fuzz_targets();

// Lets every exception through but the refusal of bad input.
void run_fuzz_target(const std::string& name, const std::string& bytes);

}  // namespace gputrain
