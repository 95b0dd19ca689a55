// attention: self-attention over a sequence, with its projections. On a GPU it goes to cuDNN where it can,
// and otherwise to the kernels of nn/cuda/attention.
#include <fmt/format.h>

#include <algorithm>

#include "nn/cpu/linalg.hpp"
#include "nn/layers/sequence_layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {

int head_size_of(const Builder& builder, const Value& sequence, int heads) {
  const int width = builder.require_sequence(sequence).shape.c;
  if (width % heads != 0)
    builder.fail(fmt::format(
        "a width of {} cannot be split into {} heads\nuse a number of heads that divides it", width, heads));
  return width / heads;
}

Value attend(Builder& builder, const Value& qkv, const AttentionOptions& options) {
  if (options.heads % options.kv_heads != 0)
    builder.fail(fmt::format(
        "{} heads cannot share {} heads of keys and values evenly\nuse a number of those that divides {}",
        options.heads, options.kv_heads, options.heads));
  const Shape& shape = qkv.tensor.shape;
  const int head_size = shape.c / (options.heads + 2 * options.kv_heads);
  if (options.rotary)
    builder.emit(
        rotation_of(builder, qkv.tensor, options.heads + options.kv_heads, head_size, *options.rotary));
  AttentionSpec spec{shape.w,
                     options.heads,
                     options.kv_heads,
                     head_size,
                     options.is_causal,
                     options.scale.value_or(static_cast<float>(1 / std::sqrt(head_size))),
                     builder.options().training ? options.dropout : 0,
                     builder.new_random_stream(),
                     options.window};
  if (builder.options().cache != nullptr) return attend_to_cache(builder, qkv.tensor, spec);
  if (spec.window >= spec.length) spec.window = 0;
  const Tensor y = builder.new_tensor(shape.with_channels(spec.width()));
  builder.emit(Attention{
      qkv.tensor, document_positions(builder), spec.dropout > 0 ? builder.options().keys : Tensor{},
      builder.new_tensor(shape.with_channels(spec.heads), DType::f32), y, spec, builder.options().documents});
  return {y, Form::sequence};
}

Layer self_attention(const AttentionOptions& options, bool qkv_bias, bool output_bias) {
  return {"attention", [=](Builder& builder, const Value& input) {
            const int head_size = head_size_of(builder, input, options.heads);
            builder.check_sample_size(1.0 * (options.heads + 2 * options.kv_heads) * head_size);
            const int features = (options.heads + 2 * options.kv_heads) * head_size;
            const Value qkv = builder.apply("qkv", linear(LinearOptions::normal(features, qkv_bias)), input);
            return builder.apply("proj", linear(LinearOptions::normal(input.tensor.shape.c, output_bias)),
                                 attend(builder, qkv, options));
          }};
}

AttentionOptions read_attention_options(const LayerOptions& options) {
  const int heads = options.integer("heads", heads_range);
  return {heads, options.integer("kv_heads", heads_range, heads),
          options.flag("causal", options.is_causal_by_default()), options.number("dropout", rate_range, 0),
          options.flag("rotary", false) ? std::optional(Rotary{}) : std::nullopt};
}

namespace {

Layer read_attention(LayerOptions& options) {
  options.allow({"heads", "kv_heads", "causal", "rotary", "dropout", "bias"}, "heads");
  const AttentionOptions attention = read_attention_options(options);
  const bool bias = options.flag("bias", true);
  return self_attention(attention, bias, bias);
}

// Some consecutive queries of one head, with the keys that they might attend to. The CPU holds the scores of
// one such tile at a time.
struct QueryTile {
  static constexpr int max_queries = 64;

  const Attention& op;
  const cpu::Context& ctx;
  std::int64_t sample;
  int head, first, count;

  int keys() const { return op.spec.is_causal ? first + count : op.spec.length; }
  int kv_head() const { return head / op.spec.group_size(); }

  cpu::Matrix part(const Tensor& tensor, int first_row, int rows, int channel) const {
    return {ctx.data(tensor) + (sample * op.spec.length + first_row) * tensor.shape.c + channel, rows,
            op.spec.head_size, tensor.shape.c};
  }
  // These take qkv or its gradient. The first also takes y or its gradient, whose heads lie as the queries
  // do.
  cpu::Matrix q(const Tensor& tensor) const { return part(tensor, first, count, op.spec.query_start(head)); }
  cpu::Matrix k(const Tensor& tensor) const { return part(tensor, 0, keys(), op.spec.key_start(kv_head())); }
  cpu::Matrix v(const Tensor& tensor) const {
    return part(tensor, 0, keys(), op.spec.value_start(kv_head()));
  }

  float& log_sum(int row) const {
    return ctx.data(op.log_sums)[(sample * op.spec.length + first + row) * op.spec.heads + head];
  }
  float kept(int row, int key) const {
    return op.spec.kept(op.keys ? ctx.data<RandomKey>(op.keys) + sample : nullptr, head, first + row, key);
  }

  // Returns the scaled scores, which are minus infinity where a query does not attend.
  cpu::Matrix scores(cpu::AlignedMemory& memory) const {
    const cpu::Matrix scores{memory.data<float>(), count, keys()};
    matmul(q(op.qkv), k(op.qkv).transposed(), scores);
    const int* positions = op.positions ? ctx.data<int>(op.positions) + sample * op.spec.length : nullptr;
    for (int row = 0; row < count; ++row) {
      float* own = scores.row(row);
      for (int key = 0; key < keys(); ++key)
        own[key] = op.spec.attends(positions, first + row, key) ? own[key] * op.spec.scale : -INFINITY;
    }
    return scores;
  }
};

// Calls visit(tile, memory, more_memory) for every tile. Each block of memory can hold a tile's scores. One
// thread takes all heads that share their keys, since their gradients add up.
template <class Visit>
void for_each_query_tile(const Attention& op, const cpu::Context& ctx, Visit visit) {
  const AttentionSpec& spec = op.spec;
  const std::int64_t cost = std::int64_t{spec.length} * spec.length * spec.group_size() * spec.head_size;
  ctx.threads->split(std::int64_t{op.y.shape.n} * spec.kv_heads, cost,
                     [&](std::int64_t begin, std::int64_t end, int /*part*/) {
                       cpu::AlignedMemory memory(sizeof(float) * QueryTile::max_queries * spec.length);
                       cpu::AlignedMemory more_memory = memory;
                       for (std::int64_t head = begin * spec.group_size(); head < end * spec.group_size();
                            ++head) {
                         for (int first = 0; first < spec.length; first += QueryTile::max_queries) {
                           visit(QueryTile{op, ctx, head / spec.heads, static_cast<int>(head % spec.heads),
                                           first, std::min(QueryTile::max_queries, spec.length - first)},
                                 memory, more_memory);
                         }
                       }
                     });
}

void attention_cpu(const Attention& op, const cpu::Context& ctx) {
  for_each_query_tile(op, ctx,
                      [&](const QueryTile& tile, cpu::AlignedMemory& memory, cpu::AlignedMemory& /*unused*/) {
                        const cpu::Matrix weights = tile.scores(memory);
                        for (int row = 0; row < tile.count; ++row) {
                          float* own = weights.row(row);
                          const float largest = *std::max_element(own, own + tile.keys());
                          const float sum = cpu::exponentiate(own, largest, tile.keys());
                          tile.log_sum(row) = largest + std::log(sum);
                          for (int key = 0; key < tile.keys(); ++key) own[key] *= tile.kept(row, key) / sum;
                        }
                        matmul(weights, tile.v(op.qkv), tile.q(op.y));
                      });
}

// Let p be the softmax, and dp its gradient. The gradient of the scores is p * (dp - sum(p * dp)).
void attention_grad_cpu(const AttentionGrad& op, const cpu::Context& ctx) {
  const Tensor& qkv = op.forward.qkv;
  ctx.fill(op.dqkv, [](std::int64_t /*i*/) { return 0; });
  for_each_query_tile(
      op.forward, ctx,
      [&](const QueryTile& tile, cpu::AlignedMemory& memory, cpu::AlignedMemory& more_memory) {
        const cpu::Matrix weights = tile.scores(memory);
        const cpu::Matrix dscores{more_memory.data<float>(), tile.count, tile.keys()};
        matmul(tile.q(op.dy), tile.v(qkv).transposed(), dscores);
        for (int row = 0; row < tile.count; ++row) {
          float* p = weights.row(row);
          float* dp = dscores.row(row);
          cpu::exponentiate(p, tile.log_sum(row), tile.keys());
          float dot = 0;
          for (int key = 0; key < tile.keys(); ++key) {
            dp[key] *= tile.kept(row, key);
            dot += p[key] * dp[key];
          }
          for (int key = 0; key < tile.keys(); ++key) {
            dp[key] = p[key] * (dp[key] - dot) * op.forward.spec.scale;
            p[key] *= tile.kept(row, key);
          }
        }
        matmul(weights.transposed(), tile.q(op.dy), tile.v(op.dqkv), cpu::Store::add);
        matmul(dscores.transposed(), tile.q(qkv), tile.k(op.dqkv), cpu::Store::add);
        matmul(dscores, tile.k(qkv), tile.q(op.dqkv));
      });
}

void attention_vjp(const Attention& op, Backward& backward) {
  backward.emit(AttentionGrad{op, backward.grad(op.y), backward.new_scratch(op.log_sums.shape),
                              backward.new_grad(op.qkv)});
}

// The axes are the sample, the head of keys, the head of queries within its group, and a matrix.
void attention_onnx(const Attention& op, OnnxWriter& onnx) {
  const AttentionSpec& spec = op.spec;
  const auto qkv = onnx.get_nhwc(op.qkv);
  const auto heads = [&](int first_channel, int group, const Dims& axes) {
    const auto part = onnx.slice(qkv, 3, first_channel, std::int64_t{spec.kv_heads} * group * spec.head_size);
    return onnx.transpose(onnx.reshape(part, {0, spec.length, spec.kv_heads, group, spec.head_size}), axes);
  };
  auto scores = onnx.node(
      "MatMul", {onnx.node("Mul", {heads(0, spec.group_size(), {0, 2, 3, 1, 4}), onnx.scalar(spec.scale)}),
                 heads(spec.key_start(0), 1, {0, 2, 3, 4, 1})});
  if (spec.is_causal) {
    const auto hidden =
        onnx.node("Expand", {onnx.scalar(-INFINITY), onnx.integers({spec.length, spec.length})});
    scores = onnx.node("Add", {scores, onnx.node("Trilu", {hidden, onnx.reshape(onnx.integers({1}), {})})});
  }
  const auto y =
      onnx.node("MatMul", {onnx.node("Softmax", {scores}), heads(spec.value_start(0), 1, {0, 2, 3, 1, 4})});
  onnx.set_nhwc(op.y, onnx.reshape(onnx.transpose(y, {0, 3, 1, 2, 4}), {0, 1, spec.length, spec.width()}));
}

const Registration attention_registration([] {
  register_layer("attention", read_attention);
  register_op<Attention>({.cpu = attention_cpu, .vjp = attention_vjp, .onnx = attention_onnx});
  register_op<AttentionGrad>({.cpu = attention_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
