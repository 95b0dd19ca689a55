// Builds report.html, a single page about a run that needs no other file and runs no script.
#pragma once

#include <gputrain/train.hpp>

#include "runtime/metrics/evaluation.hpp"

namespace gputrain {

// What a language model wrote after a prompt, and what the data has there.
struct TextSample {
  std::string prompt, generated, expected;
};

// `evaluation` is that of the best weights, and may have no samples. `folder` is the run folder.
std::string report_page(const Summary& summary, const Plan& plan, const Dataset& dataset,
                        const Evaluation& evaluation, const std::vector<TextSample>& samples,
                        const fs::path& folder);

}  // namespace gputrain
