// Writes the files with which transformers or timm builds a model and prepares its input.
#pragma once

#include "runtime/base/json.hpp"
#include "runtime/kinds/text/text_rule.hpp"
#include "runtime/run/weights_file.hpp"

namespace gputrain {

using TextFiles = std::map<std::string, std::string>;  // The contents of each file, by its name.

// Returns config.json, and a picture's preprocessing. Throws InputError for a model that neither library has.
TextFiles describe_for_hub(const StoredModel& model, const Settings& settings, const Json& token_ids);

// Returns the tokenizer's files, with the chat template that the model was trained with. It sets `token_ids`
// to those of the start and end tokens, under their keys in config.json.
TextFiles describe_tokenizer(const TextRule& rule, Json& token_ids);

}  // namespace gputrain
