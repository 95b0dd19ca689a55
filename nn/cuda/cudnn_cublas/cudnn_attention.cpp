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

// A graph identifies its tensors by these numbers. The lists of a RaggedBatch's offsets come last.
enum Uid : std::int64_t {
  q = 1,
  k,
  v,
  y,
  log_sums,
  seed,
  offset,
  dy,
  dq,
  dk,
  dv,
  query_lengths,
  key_lengths,
  first_offsets
};

void check(fe::error_t status) {
  if (status.is_bad()) throw std::runtime_error("cuDNN says: " + status.get_message().substr(0, 300));
}

// Describes the operands where they lie, with the axes sample, head, position and channel. In a ragged batch,
// the first axis counts documents.
class AttentionGraph {
 public:
  explicit AttentionGraph(const Attention& op)
      : op_(op),
        spec_(op.spec),
        is_ragged_(op.positions),
        samples_(is_ragged_ ? op.documents : op.y.shape.n) {
    graph_->set_io_data_type(op.y.type == DType::bf16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::HALF)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    for (int kind = 0; is_ragged_ && kind < RaggedBatch::kinds; ++kind)
      offsets_.push_back(list(first_offsets + kind, samples_ + 1, fe::DataType_t::INT64));
  }

  void describe_forward() {
    const auto [output, statistics] = graph_->sdpa(
        input(q), input(k), input(v), with_options(fe::graph::SDPA_attributes().set_generate_stats(true)));
    describe(*output, y).set_output(true);
    describe(*statistics, log_sums).set_output(true);
  }

  void describe_backward(bool is_deterministic) {
    auto options =
        with_options(fe::graph::SDPA_backward_attributes().set_deterministic_algorithm(is_deterministic));
    if (is_ragged_)
      options.set_max_total_seq_len_q(padded_tokens()).set_max_total_seq_len_kv(padded_tokens());
    const auto gradients =
        graph_->sdpa_backward(input(q), input(k), input(v), input(y), input(dy), input(log_sums), options);
    for (const Uid uid : {dq, dk, dv}) describe(*gradients.at(uid - dq), uid).set_output(true);
  }

  AttentionKernel build(cudnnHandle_t handle) const {
    check(graph_->build(handle, {fe::HeurMode_t::A}));
    std::int64_t bytes = 0;
    check(graph_->get_workspace_size(bytes));
    return {buffer_alignment + bytes, std::bind_front(&AttentionGraph::execute, *this, handle)};
  }

 private:
  // The workspace starts with the dropout's seed and offset.
  void execute(cudnnHandle_t handle, const AttentionGrad& grad, const RaggedBatch& batch,
               std::byte* workspace, const Context& ctx) const {
    const Attention& op = grad.forward;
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
    if (is_ragged_) addresses.insert({{query_lengths, batch.lengths()}, {key_lengths, batch.lengths()}});
    for (int kind = 0; kind < std::ssize(offsets_); ++kind)
      addresses[first_offsets + kind] = batch.offsets(kind);
    if (op.keys) {
      auto* seed_and_offset = reinterpret_cast<std::int64_t*>(workspace);
      launch_dropout_seed(op, seed_and_offset, ctx);
      addresses.insert({{seed, seed_and_offset}, {offset, seed_and_offset + 1}});
    }
    cudnnSetStream(handle, ctx.stream);
    check(graph_->execute(handle, addresses, workspace + buffer_alignment));
  }

  // cuDNN's own examples round the number of tokens up to a multiple of 64.
  std::int64_t padded_tokens() const { return round_up<std::int64_t>(op_.y.shape.pixels(), 64); }

  FrontendTensor list(std::int64_t uid, std::int64_t count, fe::DataType_t type) const {
    return graph_->tensor(fe::graph::Tensor_attributes()
                              .set_uid(uid)
                              .set_name(std::to_string(uid))
                              .set_dim({count, 1, 1, 1})
                              .set_stride({1, 1, 1, 1})
                              .set_data_type(type));
  }

  fe::graph::Tensor_attributes& describe(fe::graph::Tensor_attributes& tensor, Uid uid) const {
    const std::int64_t length = spec_.length;
    tensor.set_uid(uid).set_name(std::to_string(uid));
    const bool is_output = uid == y || uid == dy;
    if (is_ragged_)
      tensor.set_ragged_offset(offsets_[uid == log_sums ? RaggedBatch::in_log_sums
                                        : is_output     ? RaggedBatch::in_y
                                                        : RaggedBatch::in_qkv]);
    // cuDNN wants the sums of a batch that is not ragged by head first.
    if (uid == log_sums)
      return tensor.set_dim({samples_, spec_.heads, length, 1})
          .set_stride({spec_.heads * length, is_ragged_ ? 1 : length, is_ragged_ ? spec_.heads : 1, 1})
          .set_data_type(fe::DataType_t::FLOAT);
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
    if (spec_.window > 0) attributes.set_diagonal_band_left_bound(spec_.window);
    if (is_ragged_)
      attributes.set_padding_mask(true)
          .set_seq_len_q(list(query_lengths, samples_, fe::DataType_t::INT32))
          .set_seq_len_kv(list(key_lengths, samples_, fe::DataType_t::INT32));
    if (op_.keys)
      attributes.set_dropout(spec_.dropout, list(seed, 1, fe::DataType_t::INT64),
                             list(offset, 1, fe::DataType_t::INT64));
    return attributes;
  }

  Attention op_;
  AttentionSpec spec_;
  bool is_ragged_;
  std::int64_t samples_;
  std::vector<FrontendTensor> offsets_;
  std::shared_ptr<fe::graph::Graph> graph_ = std::make_shared<fe::graph::Graph>();
};

}  // namespace

AttentionPlan plan_attention(cudnnHandle_t handle, const Attention& op, bool needs_backward,
                             bool is_deterministic) {
  AttentionPlan plan;
  // The backward pass comes first, since it is the one that cuDNN more often refuses.
  if (needs_backward) {
    AttentionGraph backward(op);
    backward.describe_backward(is_deterministic);
    plan.backward = backward.build(handle);
  }
  AttentionGraph forward(op);
  forward.describe_forward();
  plan.forward = forward.build(handle);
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
