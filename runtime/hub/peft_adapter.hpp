// Reads the folder in which PEFT saves an adapter for a language model. Every function throws InputError.
#pragma once

#include "nn/graph/builder.hpp"
#include "runtime/formats/safetensors.hpp"
#include "runtime/hub/published_model.hpp"
#include "runtime/yaml/config_keys.hpp"

namespace gputrain {

constexpr const char* peft_config_name = "adapter_config.json";
constexpr const char* peft_weights_name = "adapter_model.safetensors";
// PEFT's files name their base, and nothing more. An export adds the base's checksum to the metadata.
constexpr const char* base_checksum_key = "gputrain_base_checksum";

// Refuses an adapter's file, PEFT's or ours, whose rows are for other tokens than `lora` lists, or whose
// alpha would silently give way to the default.
void check_same_adapter(const TensorFile& file, const nn::Parameters& parameters, const nn::Lora& lora,
                        const ConfigKeys& keys);

class PeftAdapter {
 public:
  // Refuses an adapter that is not plain LoRA.
  explicit PeftAdapter(const ModelFiles& files);

  // Returns a path, or a name on the Hub.
  const fs::path& base() const { return base_; }

  // Returns the value of model.lora that has a place for exactly the file's tensors.
  Json lora_section(const TensorFile& file) const;
  // Opens the weights, whose tensors get the names that they have in gputrain.
  TensorFile open() const;

 private:
  [[noreturn]] void refuse(const std::string& what) const;

  ModelFiles files_;
  Json config_;
  fs::path base_;
  int rank_ = 0;
  double alpha_ = 0;
};

}  // namespace gputrain
