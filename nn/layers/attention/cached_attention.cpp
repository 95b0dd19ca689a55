// The attention of generation. It keeps each position's keys and values, so a new token costs one position's
// work.
#include <algorithm>

#include "nn/cpu/linalg.hpp"
#include "nn/layers/sequence_layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {

Value attend_to_cache(Builder& builder, const Tensor& qkv, const AttentionSpec& spec) {
  if (!spec.is_causal)
    builder.fail(
        "its attention sees later tokens, so the model cannot generate\ntrain it with `causal: true`");
  const Tensor cache = builder.cached_keys_and_values(spec.qkv_width() - spec.width());
  const int for_shares = spec.length == 1 ? 3 * CachedAttention::most_shares * spec.head_size : 0;
  const Tensor scores =
      builder.new_tensor({spec.length * spec.heads, 1, 1, std::max(cache.shape.n, for_shares)}, DType::f32);
  const Tensor y = builder.new_tensor(qkv.shape.with_channels(spec.width()));
  builder.emit(StoreInCache{qkv, builder.positions, cache});
  builder.emit(CachedAttention{qkv, builder.positions, cache, scores, y, spec});
  return {y, Form::sequence};
}

namespace {

void store_in_cache_cpu(const StoreInCache& op, const cpu::Context& ctx) {
  const std::int64_t channels = op.cache.shape.c;
  for (std::int64_t token = 0; token < op.positions.size(); ++token) {
    if (const int position = ctx.data<int>(op.positions)[token]; position >= 0)
      std::copy_n(ctx.data(op.qkv) + (token + 1) * op.qkv.shape.c - channels, channels,
                  ctx.data(op.cache) + position * channels);
  }
}

void cached_attention_cpu(const CachedAttention& op, const cpu::Context& ctx) {
  const AttentionSpec& spec = op.spec;
  const int* positions = ctx.data<int>(op.positions);
  ctx.parallel_for(
      op.scores.shape.n, std::int64_t{positions[0] + 1} * spec.head_size, [&](std::int64_t item) {
        const std::int64_t token = item / spec.heads;
        const auto head = static_cast<int>(item % spec.heads);
        const std::int64_t first = spec.first_in_window(positions[token]);
        const auto keys = static_cast<int>(std::max(positions[token] + 1, 1) - first);
        const auto cached = [&](int start) {
          return cpu::Matrix{ctx.data(op.cache) + first * op.cache.shape.c + start - spec.width(), keys,
                             spec.head_size, op.cache.shape.c};
        };
        float* scores = ctx.data(op.scores) + item * op.scores.shape.c;
        matmul({ctx.data(op.qkv) + token * spec.qkv_width() + spec.query_start(head), 1, spec.head_size},
               cached(spec.key_start(head / spec.group_size())).transposed(), {scores, 1, keys});
        for (int key = 0; key < keys; ++key) scores[key] *= spec.scale;
        const float sum = cpu::exponentiate(scores, *std::max_element(scores, scores + keys), keys);
        for (int key = 0; key < keys; ++key) scores[key] /= sum;
        matmul({scores, 1, keys}, cached(spec.value_start(head / spec.group_size())),
               {ctx.data(op.y) + item * spec.head_size, 1, spec.head_size});
      });
}

const Registration cached_attention_registration([] {
  register_op<StoreInCache>({.cpu = store_in_cache_cpu});
  register_op<CachedAttention>({.cpu = cached_attention_cpu});
});

}  // namespace
}  // namespace gputrain::nn
