// The commands for language models: `gputrain generate` and `gputrain tokenize`.
#pragma once

#include <gputrain/text.hpp>

#include "runtime/commands/inference/inference.hpp"
#include "runtime/report/report_page.hpp"

namespace gputrain {

// The prompts themselves, or a file of them.
using PromptSource = std::variant<std::vector<std::string>, fs::path>;

std::vector<Generation> continue_prompts(const InferenceRequest& request, const PromptSource& source,
                                         const GenerateOptions& options);

// Continues the prompts of a run that has ended, with its best weights, on the device of its rank 0.
std::vector<TextSample> sample_run(const fs::path& folder, const Settings& settings, const Dataset& dataset,
                                   const Plan& plan, const TaskDevices& devices, const std::stop_token& stop);

std::string to_json(const Generation& generation);
std::string to_json(const std::vector<Generation>& generations);

struct TokenizeResult {
  std::int64_t tokens = 0;
  std::optional<std::vector<std::vector<int>>> ids;  // Each document's, unless the tokens went to a file.
  std::vector<std::vector<bool>> learned;            // For each of those tokens, if they are of examples.
};

// The request's `run` is the tokenizer's source. A file of tokens has start and end tokens around each
// document, as training needs them. Throws InputError or RunError.
TokenizeResult tokenize(const InferenceRequest& request, const std::vector<fs::path>& inputs,
                        const std::optional<fs::path>& output);

std::string to_json(const TokenizeResult& result);
std::string describe(const TokenizeResult& result);

}  // namespace gputrain
