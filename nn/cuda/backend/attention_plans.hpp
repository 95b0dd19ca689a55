// Chooses between cuDNN's attention and our own.
#pragma once

#include <map>
#include <optional>

#include "nn/cuda/library/convolution.hpp"
#include "nn/cuda/library/cudnn_attention.hpp"

namespace gputrain::nn::cuda {

// A pass's forward and backward ops must make the same choice, since each side has dropout masks of its own.
class AttentionPlans {
 public:
  // Returns nothing if our own kernels must run, and then passes the reason to CudaOptions::on_note. `cudnn`
  // is started if it is needed.
  const std::optional<AttentionPlan>& find(const Attention& op, bool needs_backward,
                                           const CudaOptions& options, std::optional<Cudnn>& cudnn);

 private:
  std::map<std::string, std::optional<AttentionPlan>> by_description_;
  bool has_noted_ = false;
};

}  // namespace gputrain::nn::cuda
