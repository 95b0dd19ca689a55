// Implements `gputrain generate`, and the samples of a run's report.
#pragma once

#include <gputrain/text.hpp>

#include "runtime/commands/inference/inference.hpp"
#include "runtime/report/report_page.hpp"

namespace gputrain {

Generation continue_prompt(const InferenceRequest& request, const std::string& prompt,
                           const GenerateOptions& options);

// Continues the prompts of a run that has ended, with its best weights, on the device of its rank 0.
std::vector<TextSample> sample_run(const fs::path& folder, const Settings& settings, const Dataset& dataset,
                                   const Plan& plan, const TaskDevices& devices, const std::stop_token& stop);

std::string to_json(const Generation& generation);

}  // namespace gputrain
