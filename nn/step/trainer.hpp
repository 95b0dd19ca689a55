// One replica of a model in training: a step graph on a back end.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "nn/graph/backend.hpp"
#include "nn/step/batch_ring.hpp"

namespace gputrain::nn {

struct SampleBytes {
  const std::byte* inputs = nullptr;
  const std::byte* targets = nullptr;
};

// Laid out as the recipe's DataLayout says. A normalisation holds each channel's scale, then each one's
// shift.
struct TrainingData {
  SampleBytes train, val;
  std::vector<float> input_normalization, target_normalization, class_weights;
  Feed feed;  // in place of `train` and `val`, if the samples are streamed
};

// Sums over validation samples; those of several ranks add up element by element.
struct Tallies {
  std::vector<double> values;

  double loss() const;
  std::int64_t samples() const;
  // Both are empty for regression.
  std::optional<double> accuracy() const;
  std::optional<double> balanced_accuracy() const;
};

// All that a replica has learnt, which is the same on every rank. The vectors are flat buffers.
struct Snapshot {
  std::int64_t step = 0;
  std::vector<float> weights;
  std::vector<float> first_moments, second_moments;  // empty where the optimizer has none, or they are zero
  OptimizerState optimizer{.loss_scale = 0};         // a scale of 0 unless it trained in fp16
};

using BackendFactory = std::function<std::unique_ptr<Backend>(const Graph&)>;

class Trainer {
 public:
  // Starts with all weights zero.
  Trainer(const Recipe& recipe, const TrainingData& data, const BackendFactory& make_backend);

  const Parameters& parameters() const { return step_.model.parameters; }
  void set_weights(std::span<const float> flat);
  std::vector<float> weights();
  // Both wait for running steps.
  Snapshot snapshot();
  void restore(const Snapshot& snapshot);

  // Returns before the step has run.
  void start_step();
  // Both return how many steps are known to have ended. See Backend for how long each waits.
  std::int64_t catch_up();
  std::int64_t finish();
  // Of a step that has ended, counted from 0, and less than StepRecord::ring_size steps ago.
  StepRecord record(std::int64_t step) const;
  // Steps that changed the weights: with fp16, those whose gradients overflowed do not.
  std::int64_t updates();

  // Waits for running steps, and starts the sums again.
  StepTimes take_times();
  double take_seconds_waited_for_data() { return train_ring_ ? train_ring_->take_waited_seconds() : 0; }
  std::int64_t ops_per_step() const;

  // Gets the outputs of the validation samples from `first` on.
  using OnOutputs = std::function<void(int first, std::span<const float> outputs)>;
  Tallies validate(const OnOutputs& on_outputs = {});

 protected:
  StepGraph step_;
  std::unique_ptr<Backend> backend_;
  std::int64_t started_ = 0;

 private:
  void stream_from(const Feed& feed, const Recipe& recipe);

  bool scales_loss_;
  Slice val_slice_;
  std::int64_t started_at_last_wait_ = 0;
  std::optional<BatchRing> train_ring_, val_ring_;
};

}  // namespace gputrain::nn
