// One rank's replica of a model: a step graph that runs on a back end.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "nn/graph/backend.hpp"
#include "nn/graph/step_ops.hpp"
#include "nn/step/batch_ring.hpp"
#include "nn/step/parameter_values.hpp"

namespace gputrain::nn {

struct SampleBytes {
  const std::byte* inputs = nullptr;
  const std::byte* targets = nullptr;
};

// The samples are laid out as the recipe's DataLayout says. A normalisation holds each channel's scale, and
// then each channel's shift.
struct TrainingData {
  SampleBytes train, val;
  std::vector<float> input_normalization, target_normalization, class_weights;
  BatchLoader loader;  // Takes the place of `train` and `val` if the samples are streamed.
};

// The sum of LossTotals over several batches.
struct LossSum {
  double loss = 0, weight = 0;

  double mean() const { return weight == 0 ? 0 : loss / weight; }
  LossSum operator+(const LossSum& other) const { return {loss + other.loss, weight + other.weight}; }
};

// All that a replica has learnt, which is the same on every rank.
struct Snapshot {
  std::int64_t step = 0;
  OptimizerState optimizer{.loss_scale = 0};  // The scale is 0 unless it trained in fp16.
  ValueSource weights;                        // Their moving average, if there is one.
  // Only trainable parameters have moments. A source is null if the optimizer has no such moments, or if the
  // first step is still to come.
  ValueSource first_moments, second_moments;
  // With a moving average, these are the values that training goes on from. Frozen parameters have none.
  ValueSource unaveraged;
  int threads = 1;  // So many may read a source at once. One reads its blocks in order.
};

using BackendFactory = std::function<std::unique_ptr<Backend>(const Graph&)>;

class Trainer {
 public:
  // All weights start as zero.
  Trainer(const Recipe& recipe, const TrainingData& data, const BackendFactory& make_backend);

  const Parameters& parameters() const { return step_.store.parameters; }

  // Makes the copy of a frozen weight that saving needs, where the device's own will not do.
  std::function<ValueSource(const Parameter&, const ValueSource&)> keep_unrounded =
      [](const Parameter& parameter, const ValueSource& source) { return HostValues({parameter}, source); };

  // The functions of this group wait for running steps. The base of an adapter cannot be read back.
  void set_weights(const ValueSource& weights, int threads = 1, bool keeps_base = false);
  void restore(const Snapshot& snapshot);
  // With a sharded optimizer, all ranks must call this after a step before any reads the weights.
  void gather_weights();
  // Copies values from the rank `owner` to rank 0. All ranks call it, with the same arguments.
  using SendToFirstRank = std::function<void(int owner, std::span<float> values)>;
  // Returns a view: its sources read from the device whenever they are called. All ranks must read the same
  // sharded values in the same order, and only rank 0 gets them whole.
  Snapshot view(const SendToFirstRank& send = {});
  // Copies a view's weights to host memory, where another thread may read them while training goes on.
  ValueSource copy_weights(const ValueSource& weights) const;
  bool has_shards() const { return step_.bucket_plan.shares > 1; }
  // Returns whether the ranks each keep only a share of the parameter's value.
  bool is_sharded(const Parameter& parameter) const { return step_.graph.shares_of(parameter.value) > 1; }

  // Waits until the next step's batch is loaded, if the samples are streamed.
  void await_batch() {
    if (train_ring_) train_ring_->await(started_);
  }
  // Multiplies the scheduled rate of all later steps by `factor`, in place of the earlier factor.
  void set_lr_factor(double factor);
  // Queues a step, and returns before it has run.
  void start_step();
  // Both return how many steps are known to have ended. They wait as Backend's functions of that name do.
  std::int64_t catch_up();
  std::int64_t finish();
  // `step` counts from 0. It must have ended, less than StepRecord::ring_size steps ago.
  StepRecord record(std::int64_t step) const;
  // Counts the steps that changed the weights. With fp16, those whose gradients overflowed did not.
  std::int64_t updates();

  // Waits for running steps, returns the sums, and resets them.
  StepTimes take_times();
  double take_seconds_waited_for_data() { return train_ring_ ? train_ring_->take_waited_seconds() : 0; }
  std::int64_t ops_per_step() const;

  // Receives the outputs of consecutive validation samples, of which the first has the index `first`.
  using OnOutputs = std::function<void(int first, std::span<const float> outputs)>;
  // Returns whether any rank passes true. With sharded weights, it keeps the ranks' batches in step.
  using OnAnyRank = std::function<bool(bool)>;
  // Runs this rank's validation samples. For tokens it computes only the loss. For other data, a loss that
  // the host can compute is zero if the recipe does not train. It gives up before any batch for which
  // `should_stop` returns true.
  LossSum validate(const OnOutputs& on_outputs = {}, const std::function<bool()>& should_stop = {},
                   const OnAnyRank& on_any_rank = std::identity());

 protected:
  StepGraph step_;
  std::unique_ptr<Backend> backend_;
  std::int64_t started_ = 0;  // The number of steps that have been queued.

 private:
  void stream_from(const BatchLoader& loader, const Recipe& recipe);
  void upload_statistic_momenta();
  void set_moments(const Tensor& moments, const ValueSource& source);
  bool can_read_back(const Parameter& parameter) const {
    return parameter.value && !(parameter.is_frozen && is_sharded(parameter));
  }

  bool scales_loss_, saves_weights_;
  Slice val_slice_;
  std::int64_t started_at_last_wait_ = 0, started_at_last_gather_ = 0;
  std::optional<BatchRing> train_ring_, val_ring_;
  // The device has some frozen weights only in 16 bits or in part. Saving needs them whole and unrounded, so
  // they are kept here.
  std::map<std::string, ValueSource> unrounded_weights_;
};

}  // namespace gputrain::nn
