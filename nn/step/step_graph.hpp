// The programs of a training step and of a validation, and the buffers that a trainer fills and reads.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "nn/step/buckets.hpp"

namespace gputrain::nn {

struct SampleTensors {
  Tensor inputs, targets;
};

// The buffers that the training or the validation samples pass through.
struct SampleBuffers {
  SampleTensors stored;  // Holds all samples if they are resident, and otherwise one batch.
  Tensor cursor;
  std::vector<SampleTensors> ring;  // Host-visible batches, if the samples are streamed.
  SampleTensors staging;            // Receives the next of those batches while a step reads `stored`.
  SampleTensors nchw;               // A hosted batch, in the host program's order.
  std::optional<int>
      to_nhwc;  // The program that copies `nchw` to `stored`, unless they are the same tensors.
};

// A step for a loss that the host program computes. It pauses after the forward pass, and before the update.
struct HostLossStep {
  int program = 0;
  Tensor output, gradient;
};

struct StepGraph {
  explicit StepGraph(const Recipe& recipe)
      : store(graph, recipe.compute_type, recipe.frozen, !recipe.trains) {
    store.pages_weights = recipe.savings.uses_pages();
  }

  // Returns the moving average of a parameter's tensor, or the tensor itself if it has none.
  Tensor averaged(Tensor parameter) const {
    if (averages.contains(parameter.buffer)) parameter.buffer = averages.at(parameter.buffer);
    return parameter;
  }

  // Returns where the values in `moments` last that belong to a part of a trainable parameter's `value`.
  std::vector<Piece> pieces_of_moments(const Tensor& moments, const Tensor& value) const {
    if (!graph.is_paged(value)) return bucket_plan.pieces_of(value, moments);
    std::vector<Piece> pieces = graph.pieces_of(value);
    for (Piece& piece : pieces) {
      if (piece.stored)
        piece.stored =
            moments.slice(moments.size() - paged_weights.size() + piece.stored.offset, piece.stored.shape);
    }
    return pieces;
  }

  Tensor loss_totals() const { return store.batch_statistics.slice(0, vector_shape(2)); }

  Graph graph;
  ParameterStore store;
  BucketPlan bucket_plan;

  SampleBuffers train, val;
  Tensor input_normalization, target_normalization, class_weights;
  Tensor segments, optimizer_state, records, times;
  Tensor first_moments, second_moments;  // Laid out as the buckets say. Absent if the optimizer has none.
  Tensor statistic_momenta;              // Laid out like the store's running statistics.

  Tensor paged_weights;  // This rank's shares of the trainable pages in f32, if there are any.

  // Has the buffer of each buffer's moving average, if the optimizer keeps those. A validation reads them.
  std::map<int, int> averages;

  std::vector<int> passes;  // The programs of one step, in order.
  // With a sharded optimizer, this program completes every copy of the weights after a step.
  std::optional<int> gather;
  std::optional<int> validate;  // The program for one batch. Absent if this rank has no validation sample.
  int validation_batches = 0;
  // If a validation fetches from other ranks, a rank with fewer batches runs this in place of each.
  std::optional<int> serve_validation;
  // The latest batch's output in f32, and its LossTotals. A validation on tokens keeps no output.
  Tensor val_output, val_totals;
  std::optional<HostLossStep> host_loss_step;  // Present for hosted batches in one pass.
};

// Throws ModelError if the model does not fit the data or the batch.
StepGraph build_step_graph(const Recipe& recipe);

// Returns how this rank draws its training rows from the whole training set.
Sampling training_sampling(const Recipe& recipe);

}  // namespace gputrain::nn
