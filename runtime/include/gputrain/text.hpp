// Declares the functions that take a language model's text. They throw InputError, DeviceError or RunError.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <stop_token>
#include <string>
#include <vector>

namespace gputrain {

struct GenerateOptions {
  bool chat = false;  // If true, the prompt is a user's message, and the model answers it.
  int max_tokens = 128;
  double temperature = 0;  // Zero always takes the likeliest token.
  int top_k = 0;           // Draws only from so many of the likeliest tokens. Zero means all.
  double top_p = 1;        // Draws only from the likeliest tokens whose probabilities add up to this.
  std::uint64_t seed = 0;
  // Receives the text in parts as it is generated, on the caller's thread. Each part is whole UTF-8.
  std::function<void(const std::string&)> on_text = nullptr;
  std::stop_token stop = {};   // Ends the continuation early.
  std::string precision = {};  // As in train.precision. If empty, a GPU computes as the run's validation did.
};

// A Generation is the continuation of a prompt. If the model ended it, only `ids` has the end token.
struct Generation {
  std::string text;
  std::vector<int> ids;
  std::string finish_reason = "stop";  // It is "length" if max_tokens or the model's positions ran out first.
};

// Continues the prompt in a worker process. `model` is a run folder, a weights file or a published model.
// `device` is "cpu", or one GPU in the syntax of --gpus.
Generation generate(const std::filesystem::path& model, const std::string& device, const std::string& prompt,
                    const GenerateOptions& options = {});
// Loads the model once, and continues each prompt as `generate` would. `on_text` gets an empty line between
// two continuations.
std::vector<Generation> generate_each(const std::filesystem::path& model, const std::string& device,
                                      const std::vector<std::string>& prompts,
                                      const GenerateOptions& options = {});

// Returns the tokens of each text, with no special token added. `tokenizer` is as in data.tokenizer.
std::vector<std::vector<int>> tokenize_texts(const std::filesystem::path& tokenizer,
                                             const std::vector<std::string>& texts);

}  // namespace gputrain
