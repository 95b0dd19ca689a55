// summary.json, beside the public to_json.
#pragma once

#include <gputrain/train.hpp>

#include <string_view>

namespace gputrain {

std::string failure_json(const std::string& message);

// Empty for that of a failure, and for anything else that is not a summary.
std::optional<Summary> parse_summary(std::string_view text);

}  // namespace gputrain
