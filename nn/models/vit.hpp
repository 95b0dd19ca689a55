// The vision transformer (Dosovitskiy and others, 2020), with the tensor names of timm or of transformers.
#pragma once

#include "nn/layers/sequence_layers.hpp"

namespace gputrain::nn {

struct VitSize {
  int patch = 16, width = 0, depth = 0, heads = 0;
};

// The options are timm's arguments, which may change the size.
Layer read_timm_vit(LayerOptions& options, const VitSize& size);
// The options are the keys of config.json.
Layer read_transformers_vit(LayerOptions& options);

// These return the keys that the functions above take.
const std::vector<std::string>& timm_vit_keys();
const std::vector<std::string>& transformers_vit_keys();

}  // namespace gputrain::nn
