#include "nn/cuda/backend/attention_plans.hpp"

#include <fmt/format.h>

#include <utility>

namespace gputrain::nn::cuda {
namespace {

// Throws std::runtime_error with the reason if cuDNN cannot do the work.
AttentionPlan plan_in_cudnn(const Attention& op, bool needs_backward, const CudaOptions& options,
                            std::optional<Cudnn>& cudnn) {
  const auto require = [](bool holds, const char* reason) {
    if (!holds) throw std::runtime_error(reason);
  };
  require(op.y.type != DType::f32, "cuDNN's needs bf16 or fp16");
  require(device_attribute(cudaDevAttrComputeCapabilityMajor) >= 8, "cuDNN's needs compute capability 8.0");
  require(op.spec.head_size % 8 == 0 && op.spec.head_size <= 256,
          "cuDNN's needs heads whose size is a multiple of 8, up to 256");
  require(!op.positions || op.spec.length % 8 == 0,
          "with documents, cuDNN's needs a context that is a multiple of 8");
  require(options.fuse, "fusion is off");
  if (!cudnn) cudnn.emplace(options);
  AttentionPlan plan = plan_attention(cudnn->handle(), op, needs_backward, options.deterministic);
  // This bound does not depend on the free memory, so that a resumed run makes the same choice.
  const std::size_t workspace = std::max(plan.forward_workspace, plan.backward_workspace);
  if (workspace > device_memory().total / 8)
    throw std::runtime_error(fmt::format("cuDNN's would need {} MiB of workspace", workspace >> 20));
  return plan;
}

}  // namespace

const std::optional<AttentionPlan>& AttentionPlans::find(const Attention& op, bool needs_backward,
                                                         const CudaOptions& options,
                                                         std::optional<Cudnn>& cudnn) {
  const AttentionSpec& spec = op.spec;
  const auto [entry, is_new] = by_description_.try_emplace(
      fmt::format("{} {} {} {} {} {} {} {} {}", op.y.shape.n, spec.length, spec.heads, spec.kv_heads,
                  spec.head_size, spec.is_causal, spec.scale, spec.dropout, static_cast<bool>(op.positions)));
  std::optional<AttentionPlan>& plan = entry->second;
  if (!is_new && (!plan || plan->backward || !needs_backward)) return plan;
  try {
    plan = plan_in_cudnn(op, needs_backward, options, cudnn);
  } catch (const std::runtime_error& error) {
    plan.reset();
    if (!std::exchange(has_noted_, true))
      options.on_note(
          fmt::format("attention runs in gputrain's own kernels, which are slower, since {}", error.what()));
  }
  options.on_progress();
  return plan;
}

}  // namespace gputrain::nn::cuda
