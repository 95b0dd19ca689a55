// Writes and parses summary.json. The public header train.hpp declares to_json for a Summary.
#pragma once

#include <gputrain/train.hpp>

#include <string_view>

#include "runtime/base/json.hpp"

namespace gputrain {

GPUTRAIN_JSON_FIELDS(GpuChange, step, gpus, reason)
GPUTRAIN_JSON_FIELDS(StepSplit, compute, data, ranks, host)

// Returns a validation as metrics.jsonl and the summary have it.
Json validation_line(const Validation& validation);

// Returns the contents of summary.json for a run that failed.
std::string failure_json(const std::string& message);

// Returns nothing if the text records a failure or is not a summary.
std::optional<Summary> parse_summary(std::string_view text);

}  // namespace gputrain
