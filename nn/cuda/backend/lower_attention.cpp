#include "nn/cuda/backend/lower_attention.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "nn/cuda/attention/own_attention.hpp"

namespace gputrain::nn::cuda {
namespace {

int generation() { return device_attribute(cudaDevAttrComputeCapabilityMajor); }

bool uses_hopper_grad(const Attention& op, const CudaOptions& options) {
  return options.fuse && op.suits_hopper_grad(generation(), options.deterministic);
}

bool is_left_to_us(const Attention& op, bool needs_backward, const CudaOptions& options) {
  return op.positions && needs_backward && !op.suits_ragged_batch(generation(), options.deterministic);
}

// Throws std::runtime_error with the reason if cuDNN cannot do the work.
AttentionPlan plan_in_cudnn(const Attention& op, bool needs_backward, const CudaOptions& options,
                            std::optional<Cudnn>& cudnn) {
  const auto require = [](bool holds, const char* reason) {
    if (!holds) throw std::runtime_error(reason);
  };
  require(op.y.type != DType::f32, "cuDNN's needs bf16 or fp16");
  require(generation() >= 8, "cuDNN's needs compute capability 8.0");
  require(op.spec.head_size % 8 == 0 && op.spec.head_size <= 256,
          "cuDNN's needs heads whose size is a multiple of 8, up to 256");
  require(!is_left_to_us(op, needs_backward, options),
          "cuDNN's cannot train on documents with this card and these settings");
  require(options.fuse, "fusion is off");
  require(!op.positions || cudnnGetVersion() >= 90600, "with documents, cuDNN's needs version 9.6");
  if (!cudnn) cudnn.emplace(options);
  AttentionPlan plan = plan_attention(cudnn->handle(), op, needs_backward, options.deterministic);
  // This bound does not depend on the free memory, so that a resumed run makes the same choice.
  const std::size_t workspace = std::max(plan.forward.workspace_bytes, plan.backward.workspace_bytes);
  if (workspace > device_memory().total / 8)
    throw std::runtime_error(fmt::format("cuDNN's would need {} MiB of workspace", workspace >> 20));
  return plan;
}

}  // namespace

AttentionLowering::AttentionLowering(Graph& graph, const Program& program, const CudaOptions& options,
                                     Libraries& libraries)
    : graph_(graph),
      options_(options),
      libraries_(libraries),
      needs_backward_(std::ranges::any_of(program, &Op::is<AttentionGrad>)) {}

bool AttentionLowering::uses_mma(const Attention& op) const {
  return options_.fuse && suits_mma_attention(op);
}

// Returns nothing if our own kernels must run, and then tells the user why. The forward and the backward op
// share one plan, since cuDNN and our kernels draw different dropout masks.
const std::optional<AttentionPlan>& AttentionLowering::plan_for(const Attention& op) {
  const AttentionSpec& spec = op.spec;
  const auto [entry, is_new] = libraries_.attention.try_emplace(fmt::format(
      "{} {} {} {} {} {} {} {} {} {}", op.y.shape.n, spec.length, spec.heads, spec.kv_heads, spec.head_size,
      spec.is_causal, spec.scale, spec.dropout, spec.window, op.positions ? op.documents : -1));
  std::optional<AttentionPlan>& plan = entry->second;
  const bool needs_backward = needs_backward_ && !uses_hopper_grad(op, options_);
  if (!is_new && (!plan || plan->backward.launch || !needs_backward)) return plan;
  try {
    plan = plan_in_cudnn(op, needs_backward, options_, libraries_.cudnn);
  } catch (const std::runtime_error& error) {
    plan.reset();
    const bool is_usual = is_left_to_us(op, needs_backward, options_) && uses_mma(op);
    if (!is_usual && !std::exchange(libraries_.has_noted_own_attention, true))
      options_.on_note(
          fmt::format("attention runs in gputrain's own kernels, which are slower, since {}", error.what()));
  }
  options_.on_progress();
  return plan;
}

LoweredOp AttentionLowering::lower(const Op& op) {
  const AttentionGrad grad =
      op.is<Attention>() ? AttentionGrad{op.get<Attention>()} : op.get<AttentionGrad>();
  if (grad.dy && uses_hopper_grad(grad.forward, options_))
    return {op.access(), std::bind_front(launch_hopper_attention_grad, grad)};
  const std::optional<AttentionPlan>& plan = plan_for(grad.forward);
  const auto launch_own = uses_mma(grad.forward) ? launch_mma_attention : launch_plain_attention;
  if (!plan) return {op.access(), [=](const Context& ctx) { launch_own(grad, nullptr, ctx); }};

  const AttentionKernel& kernel = grad.dy ? plan->backward : plan->forward;
  const int capacity = grad.forward.documents;
  const auto [entry, is_new] = ragged_batches_.try_emplace(&*plan);
  const bool finds_documents = is_new && grad.forward.positions;
  if (finds_documents) entry->second = add_workspace(graph_, RaggedBatch{nullptr, capacity}.bytes());
  const Tensor documents = entry->second;
  const Tensor workspace = add_workspace(graph_, kernel.workspace_bytes);
  Access access = op.access();
  access.writes.push_back(workspace);
  (finds_documents ? access.writes : access.reads).push_back(documents);
  return {access, [=](const Context& ctx) {
            const RaggedBatch batch{ctx.data<std::byte>(documents), capacity};
            if (finds_documents) launch_find_documents(grad.forward, batch, ctx);
            kernel.launch(grad, batch, ctx.data<std::byte>(workspace), ctx);
            if (documents) launch_own(grad, batch.samples_taken(), ctx);
          }};
}

}  // namespace gputrain::nn::cuda
