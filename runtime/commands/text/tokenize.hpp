// Implements `gputrain tokenize`.
#pragma once

#include "runtime/commands/inference/inference.hpp"

namespace gputrain {

struct TokenizeResult {
  std::int64_t tokens = 0;
  std::optional<std::vector<std::vector<int>>> ids;  // Each document's, unless the tokens went to a file.
};

// The request's `run` is the tokenizer's source. A file of tokens has start and end tokens around each
// document, as training needs them. Throws InputError or RunError.
TokenizeResult tokenize(const InferenceRequest& request, const std::vector<fs::path>& inputs,
                        const std::optional<fs::path>& output);

std::string to_json(const TokenizeResult& result);
std::string describe(const TokenizeResult& result);

}  // namespace gputrain
