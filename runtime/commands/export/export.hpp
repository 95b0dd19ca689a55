// Implements `gputrain export`.
#pragma once

#include <gputrain/export.hpp>

#include "runtime/base/json.hpp"
#include "runtime/commands/inference/inference.hpp"
#include "runtime/kinds/text/text_rule.hpp"
#include "runtime/run/recipe.hpp"
#include "runtime/run/weights_file.hpp"

namespace gputrain {

// Writes a folder that transformers or timm loads, or with `adapter_only` one that PEFT loads.
void write_hub_folder(const InferenceRequest& request, const fs::path& folder, bool adapter_only,
                      ExportType type);

// Writes an ONNX model with the normalisation built in, for any batch size. Throws InputError or RunError.
void write_onnx(const InferenceRequest& request, const fs::path& file);

// A stored model as other libraries take it, with any adapter merged into the layers that it adapts.
struct MergedModel {
  Settings settings;  // Without model.lora.
  TracedModel traced;
  nn::ValueSource weights;
};

// Throws InputError.
MergedModel merge_adapter(const StoredModel& model, const Settings& settings);

using TextFiles = std::map<std::string, std::string>;  // The contents of each file, by its name.

// Returns config.json, and a picture's preprocessing. `language_keys` go into a language model's config.json.
// Throws InputError for a model that neither library has.
TextFiles describe_for_hub(const StoredModel& model, const Settings& settings, const Json& language_keys);

// Returns the tokenizer's files, with the chat template that the model was trained with, and the settings for
// generating. It puts the start and end tokens into `language_keys`.
TextFiles describe_tokenizer(const TextRule& rule, const nn::HubFormat& hub, Json& language_keys);

}  // namespace gputrain
