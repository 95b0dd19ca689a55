// Everything that defines one rank's training step.
#pragma once

#include <functional>
#include <vector>

#include "nn/graph/optimizer.hpp"
#include "nn/graph/pointwise.hpp"
#include "nn/model/layers.hpp"
#include "nn/model/parameters.hpp"

namespace gputrain::nn {

struct Slice {
  int begin = 0, end = 0;
  int size() const { return end - begin; }
};

// Part `index` of `parts` nearly equal ones, the larger first.
inline Slice split_evenly(int total, int parts, int index) {
  const auto start = [&](int i) { return i * (total / parts) + std::min(i, total % parts); };
  return {start(index), start(index + 1)};
}

enum class DataMode : std::uint8_t {
  resident,  // all samples are on the device
  streamed,  // a Feed fills in each batch
  hosted,    // a HostedTrainer is given each batch
};

// How the samples are stored. Each shape is that of one sample.
struct DataLayout {
  Shape input, target, output;
  DType input_type = DType::u8;    // or f32
  DType target_type = DType::i32;  // labels, or f32
  int train_samples = 0, val_samples = 0;
  DataMode mode = DataMode::resident;
};

struct ParameterRates {
  float lr_scale = 1, weight_decay = 0;
};

struct Recipe {
  Layers layers;
  DataLayout data;
  DType compute_type = DType::f32;

  LossKind loss = LossKind::cross_entropy;
  float label_smoothing = 0;
  bool weighted_classes = false;

  Optimizer optimizer;
  Schedule schedule;
  std::function<ParameterRates(const Parameter&)> rates = [](const Parameter&) { return ParameterRates{}; };

  std::uint64_t seed = 0;
  bool shuffle = true;
  Augmentation augmentation;
  int batch_size = 0;  // over all ranks
  int passes = 1;
  Slice batch_slice, val_slice;  // this rank's
  bool has_peers = false;

  std::vector<std::string> frozen;  // dotted parts that tensor names start with
  bool trains = true;               // else there is only validation, without a loss
};

}  // namespace gputrain::nn
