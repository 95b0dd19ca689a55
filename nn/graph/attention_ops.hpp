// The ops of attention. They work on the joined projections `qkv`, in which each position has the heads of
// the queries, then those of the keys, and then those of the values.
//
// `positions` holds each token's position within its document. If it is absent, a sample is one document.
#pragma once

#include "nn/core/random.hpp"
#include "nn/graph/op.hpp"

namespace gputrain::nn {

// Returns whether a document starts at that index of a sample. A negative end token also pads samples, and
// their padding is one document.
GPUTRAIN_PORTABLE bool starts_document(const int* tokens, int index, int end_token) {
  if (index == 0) return true;
  if (end_token == -1 || tokens[index - 1] != end_token) return false;
  return end_token >= 0 || tokens[index] != end_token || (index > 1 && tokens[index - 2] != end_token);
}

struct AttentionSpec {
  int length = 0;  // The number of positions.
  // With fewer heads of keys and values, each serves a group of neighbouring query heads.
  int heads = 0, kv_heads = 0, head_size = 0;
  bool is_causal = false;
  float scale = 1, dropout = 0;
  int stream = 0;  // The random stream of the dropout.
  int window = 0;  // A query attends to at most this many keys, its own included. Zero means all.

  GPUTRAIN_PORTABLE int group_size() const { return heads / kv_heads; }
  GPUTRAIN_PORTABLE int width() const { return heads * head_size; }
  GPUTRAIN_PORTABLE int qkv_width() const { return (heads + 2 * kv_heads) * head_size; }
  // These return the channel of qkv at which a head starts.
  GPUTRAIN_PORTABLE int query_start(int head) const { return head * head_size; }
  GPUTRAIN_PORTABLE int key_start(int kv_head) const { return (heads + kv_head) * head_size; }
  GPUTRAIN_PORTABLE int value_start(int kv_head) const { return (heads + kv_heads + kv_head) * head_size; }

  GPUTRAIN_PORTABLE int first_in_window(int query) const {
    return window > 0 && query >= window ? query - window + 1 : 0;
  }

  // `positions` are those of one sample, or null.
  GPUTRAIN_PORTABLE bool attends(const int* positions, int query, int key) const {
    if ((is_causal && key > query) || key < first_in_window(query)) return false;
    return positions == nullptr || query - positions[query] == key - positions[key];
  }

  // Returns the factor that dropout gives one weight. `sample_key` is null if there is no dropout.
  GPUTRAIN_PORTABLE float kept(const RandomKey* sample_key, int head, int query, int key) const {
    if (sample_key == nullptr) return 1;
    const std::int64_t index = (std::int64_t{head} * length + query) * length + key;
    return sample_key->at(stream).at(index).uniform() < dropout ? 0 : 1 / (1 - dropout);
  }
};

// `log_sums` holds the logarithm of each softmax's denominator, for each query and head. `keys` has a
// RandomKey for each sample, and is absent without dropout.
struct Attention {
  static constexpr auto name = "attention";
  Tensor qkv, positions, keys, log_sums, y;
  AttentionSpec spec;
  int documents = 0;  // A GPU's fastest kernels have room for this many. Further ones only take longer.

  // Returns whether cuDNN can train on the documents as a ragged batch, on a GPU of that major compute
  // capability. In the other cases, its backward pass would pad each document to the whole length.
  bool suits_ragged_batch(int generation, bool is_deterministic) const {
    return generation >= 9 && generation < 12 && spec.head_size % 16 == 0 && !is_deterministic;
  }
  // Returns whether our backward pass for Hopper can run, and is the faster. It computes the scores twice, so
  // it wins where cuDNN's further kernels outweigh that: on short documents, and if the results must repeat.
  bool suits_hopper_grad(int generation, bool is_deterministic) const {
    constexpr std::int64_t most_tokens_per_document = 800;
    const bool has_short_documents = y.shape.pixels() <= most_tokens_per_document * documents;
    const bool pays = is_deterministic || (positions && (has_short_documents || spec.head_size % 16 != 0));
    return generation == 9 && y.type != DType::f32 && !keys && spec.head_size % 8 == 0 &&
           spec.head_size <= 128 && pays;
  }
  Access access() const { return {{qkv, positions, keys}, {log_sums, y}}; }
};
// `dots` is scratch space of the shape of `log_sums`.
struct AttentionGrad {
  static constexpr auto name = "attention_grad";
  Attention forward;
  Tensor dy, dots, dqkv;
  Access access() const {
    return {{forward.qkv, forward.positions, forward.keys, forward.log_sums, forward.y, dy}, {dots, dqkv}};
  }
};

// The next two generate text, for one sample. Each row of `cache` has the keys and then the values of one
// position. A token whose position is negative is not stored, and its result means nothing.
struct StoreInCache {
  static constexpr auto name = "store_in_cache";
  Tensor qkv, positions, cache;
  Access access() const { return {{qkv, positions, cache}, {cache}}; }
};
// `scores` is scratch space, with a row for each query and head. A row has room for a value for each row of
// the cache, and for three for each channel and each share into which a GPU divides the keys of a single
// query.
struct CachedAttention {
  static constexpr auto name = "cached_attention";
  static constexpr int most_shares = 16;

  Tensor qkv, positions, cache, scores, y;
  AttentionSpec spec;
  Access access() const { return {{qkv, positions, cache}, {scores, y}}; }
};

// Applies rotary positions to the first `heads` heads, in place. With n frequencies, channel i of a head
// turns with channel n + i, by the position times frequency i, and both are scaled by `amplitude`. Later
// channels stay.
struct Rotate {
  static constexpr auto name = "rotate";
  static constexpr int max_frequencies = 256;

  Tensor qkv, positions;
  int heads = 0, head_size = 0;
  float amplitude = 1;
  std::vector<float> frequencies;

  // Returns the op that turns a gradient back by the same angles.
  Rotate reversed_on(const Tensor& gradient) const {
    Rotate reversed = *this;
    reversed.qkv = gradient;
    for (float& frequency : reversed.frequencies) frequency = -frequency;
    return reversed;
  }
  Access access() const { return {{qkv, positions}, {qkv}}; }
};

// Copies x to `rotate.qkv`, with an RMS norm on each head of the queries and of the keys, and then rotates
// all channels of those heads.
struct NormalizeAndRotate {
  static constexpr auto name = "normalize_and_rotate";
  Tensor x, query_weight, key_weight;
  int query_heads = 0;
  float eps = 0;
  Rotate rotate;
  Access access() const { return {{x, query_weight, key_weight, rotate.positions}, {rotate.qkv}}; }
};
// Turns the result's `gradient` into that of x. The rows of the terms add up to the weights' gradients.
struct NormalizeAndRotateGrad {
  static constexpr auto name = "normalize_and_rotate_grad";
  static constexpr int positions_per_term = 16;

  NormalizeAndRotate forward;
  Tensor gradient, query_terms, key_terms;
  Access access() const {
    return {{forward.x, forward.query_weight, forward.key_weight, forward.rotate.positions, gradient},
            {gradient, query_terms, key_terms}};
  }
};

}  // namespace gputrain::nn
