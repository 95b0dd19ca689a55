// Hands a trained model to other libraries.
#pragma once

#include <filesystem>

namespace gputrain {

// The type of the exported weights. bf16 takes half the space.
enum class ExportType { fp32, bf16 };

// Writes a folder that transformers or timm loads, with any adapter merged. With `adapter_only`, it writes
// PEFT's files instead. `model` is a run folder or a weights file, and `folder` must be new or empty. Throws
// InputError or RunError.
void export_hf(const std::filesystem::path& model, const std::filesystem::path& folder,
               bool adapter_only = false, ExportType type = ExportType::fp32);

}  // namespace gputrain
