// Everything that defines one rank's training step.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "nn/graph/builder.hpp"
#include "nn/graph/collective.hpp"
#include "nn/graph/optimizer.hpp"
#include "nn/objectives/objective.hpp"

namespace gputrain::nn {

struct Slice {
  int begin = 0, end = 0;
  int size() const { return end - begin; }
};

// Splits `total` items into `parts` nearly equal slices, of which the larger come first, and returns one.
inline Slice split_evenly(int total, int parts, int index) {
  const auto start = [&](int i) { return i * (total / parts) + std::min(i, total % parts); };
  return {start(index), start(index + 1)};
}

enum class DataMode : std::uint8_t {
  resident,  // All samples are on the device.
  streamed,  // A BatchLoader fills in each batch.
  hosted,    // The host program passes each batch to a HostedTrainer.
};

// How the samples are stored. Each shape is that of one sample.
struct DataLayout {
  Shape input, target, output;
  DType input_type = DType::u8;    // u8 or f32, or i32 for tokens.
  DType target_type = DType::i32;  // i32 for labels, and otherwise f32.
  int train_samples = 0, val_samples = 0;
  DataMode mode = DataMode::resident;
  int end_token = -1;      // As in TraceOptions.
  bool is_signal = false;  // If so, the shapes have a height of 1, which users do not see.
  // The mean and the most documents in those samples that were looked at, or zero if none was.
  float mean_documents = 0;
  int most_documents = 0;

  // Returns the layout of `context` tokens, each with another token as its label.
  static DataLayout of_tokens(int context, int vocabulary) {
    return {{1, 1, context, 1}, {1, 1, context, 1}, {1, 1, context, vocabulary}, DType::i32};
  }

  bool has_tokens() const { return input_type == DType::i32; }
  // Returns a number of documents that few batches of that many samples exceed.
  int expected_documents(int rows) const {
    const double mean = most_documents > 0 ? mean_documents : 1 + input.w / 256.0;
    const double most = most_documents > 0 ? most_documents : 8 + input.w / 32.0;
    return static_cast<int>(std::min({1.5 * rows * mean + most, rows * most, 65'535.0}));
  }
  // These return the shapes that users see.
  Dims input_dims() const { return has_tokens() ? Dims{input.w} : dims_of(input); }
  Dims target_dims() const { return has_tokens() ? Dims{target.w} : dims_of(target); }
  Dims output_dims() const { return has_tokens() ? Dims{output.w, output.c} : dims_of(output); }
  Dims dims_of(const Shape& shape) const {
    return is_signal && shape.h == 1 && shape.w > 1 ? Dims{shape.c, shape.w} : shape.sample_dims();
  }
};

// The optimizer's settings that can differ between parameters.
struct ParameterRates {
  float lr_scale = 1, weight_decay = 0;
};

// The ranks that train together, and what they exchange. The options mean nothing for a single rank.
struct Ranks {
  int rank = 0;
  std::vector<int> batches;  // The rows of each rank. It may be empty if there is only one.
  DType gradient_type = DType::f32;
  bool syncs_batch_norm = false;
  double gb_per_s = Link::usual_gb_per_s;  // This sets the sizes of the buckets.
  bool is_emulated = false;                // If true, the other ranks do not exist, and send nothing.

  int count() const { return std::max(1, static_cast<int>(batches.size())); }
};

// The ways in which a step can save a device's memory, under the names of their keys.
struct Savings {
  bool recompute = false, shard_optimizer = false;
  bool shard_weights = false;  // This shards the optimizer too.
  bool offload = false;

  bool uses_pages() const { return shard_weights || offload; }
  bool operator==(const Savings&) const = default;
};

struct Recipe {
  Layer model;
  DataLayout data;
  DType compute_type = DType::f32;
  bool fp8 = false;         // Rounds the operands of the products on sequences to fp8, in training.
  bool is_for_gpu = false;  // Pads channels and joins pointwise ops, which would only slow the CPU down.

  Objective objective = objective_table().at("cross_entropy");
  float label_smoothing = 0;
  bool weighted_classes = false;
  bool has_targets = true;  // If false, a pass over the validation samples computes no loss.

  Optimizer optimizer;
  Schedule schedule;
  std::function<ParameterRates(const Parameter&)> rates = [](const Parameter&) { return ParameterRates{}; };

  std::uint64_t seed = 0;
  bool shuffle = true;
  Augmentation augmentation;
  int batch_size = 0;            // The global batch, over all ranks.
  int passes = 1;                // Forward and backward passes whose gradients add up to one step.
  Slice batch_slice, val_slice;  // This rank's rows of the global batch, and its validation samples.
  Ranks ranks;
  Savings savings;
  bool chunks_head = true;        // Tests turn this off, to compare with a head on all tokens.
  int gpu_generation = 9;         // The major compute capability, which only the estimate of memory needs.
  bool is_deterministic = false;  // The step is the same either way, but its kernels need more memory.

  std::vector<std::string> frozen;  // Prefixes of the names of frozen parameters.
  bool trains = true;               // If false, the model only computes outputs, and all of it is frozen.
  bool saves_weights = true;        // If false, frozen weights cannot be read back, which saves host memory.

  // Returns the number of parts into which the update is divided.
  int shares() const { return savings.shard_optimizer || savings.shard_weights ? ranks.count() : 1; }
};

}  // namespace gputrain::nn
