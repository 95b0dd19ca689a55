// This is the only file that includes cudnn-frontend, which is slow to compile.
#include "nn/cuda/cudnn_cublas/cudnn_attention.hpp"

#ifdef GPUTRAIN_HAS_CUDNN_FRONTEND

#include <cudnn_frontend.h>

// Only an engine that we never ask for calls these. Linking NVRTC would keep a worker from starting without
// it.
#pragma weak nvrtcCompileProgram
#pragma weak nvrtcCreateProgram
#pragma weak nvrtcDestroyProgram
#pragma weak nvrtcGetCUBIN
#pragma weak nvrtcGetCUBINSize
#pragma weak nvrtcGetProgramLog
#pragma weak nvrtcGetProgramLogSize

namespace gputrain::nn::cuda {
namespace {

namespace fe = cudnn_frontend;
using FrontendTensor = std::shared_ptr<fe::graph::Tensor_attributes>;

// A graph identifies its tensors by these numbers.
enum Uid : std::int64_t { q = 1, k, v, y, log_sums, bias, seed, offset, dy, dq, dk, dv };

void check(fe::error_t status) {
  if (status.is_bad()) throw std::runtime_error("cuDNN says: " + status.get_message().substr(0, 300));
}

// Describes the operands where they lie, with the axes sample, head, position and channel.
class AttentionGraph {
 public:
  explicit AttentionGraph(const Attention& op) : op_(op), spec_(op.spec), samples_(op.y.shape.n) {
    graph_->set_io_data_type(op.y.type == DType::bf16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::HALF)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
  }

  void describe_forward() {
    const auto [output, statistics] = graph_->sdpa(
        input(q), input(k), input(v), with_options(fe::graph::SDPA_attributes().set_generate_stats(true)));
    describe(*output, y).set_output(true);
    describe(*statistics, log_sums).set_output(true);
  }

  void describe_backward(bool is_deterministic) {
    const auto gradients = graph_->sdpa_backward(
        input(q), input(k), input(v), input(y), input(dy), input(log_sums),
        with_options(fe::graph::SDPA_backward_attributes().set_deterministic_algorithm(is_deterministic)));
    for (const Uid uid : {dq, dk, dv}) describe(*gradients.at(uid - dq), uid).set_output(true);
  }

  // Returns the bytes of workspace that `execute` needs.
  std::size_t build(cudnnHandle_t handle) const {
    check(graph_->build(handle, {fe::HeurMode_t::A}));
    std::int64_t bytes = 0;
    check(graph_->get_workspace_size(bytes));
    return extras_bytes() + bytes;
  }

  void execute(cudnnHandle_t handle, const AttentionGrad& grad, std::byte* workspace,
               const Context& ctx) const {
    const Attention& op = grad.forward;
    const AttentionExtras extras{reinterpret_cast<std::int64_t*>(workspace), workspace + buffer_alignment};
    prepare_attention(op, extras, ctx);
    std::unordered_map<std::int64_t, void*> addresses{{y, ctx.data<void>(op.y)},
                                                      {log_sums, ctx.data<void>(op.log_sums)}};
    const auto add_heads = [&](const Tensor& qkv, Uid of_queries) {
      auto* start = ctx.data<std::uint16_t>(qkv);
      addresses.insert({{of_queries, start},
                        {of_queries + 1, start + spec_.key_start(0)},
                        {of_queries + 2, start + spec_.value_start(0)}});
    };
    add_heads(op.qkv, q);
    if (grad.dy) add_heads(grad.dqkv, dq);
    if (grad.dy) addresses[dy] = ctx.data<void>(grad.dy);
    if (op.positions) addresses[bias] = extras.bias;
    if (op.keys) addresses.insert({{seed, extras.seed_and_offset}, {offset, extras.seed_and_offset + 1}});
    cudnnSetStream(handle, ctx.stream);
    check(graph_->execute(handle, addresses, workspace + extras_bytes()));
  }

 private:
  std::size_t extras_bytes() const {
    const std::size_t bias_bytes =
        op_.positions ? op_.positions.size() * spec_.length * size_of(op_.y.type) : 0;
    return buffer_alignment + round_up(bias_bytes, buffer_alignment);
  }

  fe::graph::Tensor_attributes& describe(fe::graph::Tensor_attributes& tensor, Uid uid) const {
    const std::int64_t length = spec_.length;
    tensor.set_uid(uid).set_name(std::to_string(uid));
    if (uid == seed || uid == offset)
      return tensor.set_dim({1, 1, 1, 1}).set_stride({1, 1, 1, 1}).set_data_type(fe::DataType_t::INT64);
    if (uid == bias)
      return tensor.set_dim({samples_, 1, length, length})
          .set_stride({length * length, length * length, length, 1});
    if (uid == log_sums)
      return tensor.set_dim({samples_, spec_.heads, length, 1})
          .set_stride({spec_.heads * length, length, 1, 1})
          .set_data_type(fe::DataType_t::FLOAT);
    const bool is_output = uid == y || uid == dy;
    const std::int64_t width = is_output ? spec_.width() : spec_.qkv_width();
    return tensor
        .set_dim({samples_, is_output || uid == q || uid == dq ? spec_.heads : spec_.kv_heads, length,
                  spec_.head_size})
        .set_stride({length * width, spec_.head_size, width, 1});
  }

  FrontendTensor input(Uid uid) const {
    fe::graph::Tensor_attributes tensor;
    return graph_->tensor(describe(tensor, uid));
  }

  template <class Attributes>
  Attributes with_options(Attributes attributes) const {
    attributes.set_name("attention").set_attn_scale(spec_.scale).set_causal_mask(spec_.is_causal);
    if (op_.positions) attributes.set_bias(input(bias));
    if (op_.keys) attributes.set_dropout(spec_.dropout, input(seed), input(offset));
    return attributes;
  }

  Attention op_;
  AttentionSpec spec_;
  std::int64_t samples_;
  std::shared_ptr<fe::graph::Graph> graph_ = std::make_shared<fe::graph::Graph>();
};

}  // namespace

AttentionPlan plan_attention(cudnnHandle_t handle, const Attention& op, bool needs_backward,
                             bool is_deterministic) {
  AttentionGraph forward(op);
  forward.describe_forward();
  AttentionPlan plan{.forward_workspace = forward.build(handle),
                     .forward = [=](const Attention& own, std::byte* workspace, const Context& ctx) {
                       forward.execute(handle, {own}, workspace, ctx);
                     }};
  if (!needs_backward) return plan;
  AttentionGraph backward(op);
  backward.describe_backward(is_deterministic);
  plan.backward_workspace = backward.build(handle);
  plan.backward = [=](const AttentionGrad& own, std::byte* workspace, const Context& ctx) {
    backward.execute(handle, own, workspace, ctx);
  };
  return plan;
}

}  // namespace gputrain::nn::cuda

#else

gputrain::nn::cuda::AttentionPlan gputrain::nn::cuda::plan_attention(cudnnHandle_t /*handle*/,
                                                                     const Attention& /*op*/,
                                                                     bool /*needs_backward*/,
                                                                     bool /*is_deterministic*/) {
  throw std::runtime_error("this gputrain was built without cudnn-frontend");
}

#endif
