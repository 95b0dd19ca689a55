// Implements `gputrain export`.
#pragma once

#include "runtime/commands/inference/inference.hpp"
#include "runtime/run/recipe.hpp"
#include "runtime/run/weights_file.hpp"

namespace gputrain {

// Writes a folder that transformers or timm loads, or with `adapter_only` one that PEFT loads.
void write_hub_folder(const InferenceRequest& request, const fs::path& folder, bool adapter_only);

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

}  // namespace gputrain
