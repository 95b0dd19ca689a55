// Compiles a recipe into the programs of a training step and of a validation.
#pragma once

#include <optional>
#include <vector>

#include "nn/graph/graph.hpp"
#include "nn/model/trace.hpp"
#include "nn/step/buckets.hpp"
#include "nn/step/recipe.hpp"

namespace gputrain::nn {

struct StoredSamples {
  struct Slot {
    Tensor inputs, targets;
  };

  Tensor inputs, targets, clock;  // all samples, or one batch
  std::vector<Slot> ring;         // of host-visible batches, if they are streamed
  Slot planar;                    // a hosted batch, as the host orders it
  std::optional<int> interleave;  // the program that reorders it, unless both orders are the same
};

// A step that pauses for the host's loss after the forward pass, and again before the update.
struct CutStep {
  int program = 0;
  Tensor output, gradient;
};

struct StepGraph {
  explicit StepGraph(DType compute_type) : model(graph, compute_type) {}

  Graph graph;
  ModelState model;
  BucketPlan bucket_plan;

  StoredSamples train, val;
  Tensor input_normalization, target_normalization, class_weights;
  Tensor segments, optimizer_state, first_moments, second_moments, records, tallies, times;

  std::vector<int> passes;  // the programs of one step, in order
  std::optional<int> narrow_weights;
  std::optional<int> validate;  // one batch; absent if this rank has no validation sample
  int validation_batches = 0;
  Tensor val_output;           // of the latest batch, in f32
  std::optional<CutStep> cut;  // for hosted batches in one pass
};

// As if all samples were resident.
Sampling training_sampling(const Recipe& recipe);

// Throws ModelError where the model does not fit the data or the batch.
StepGraph build_step_graph(const Recipe& recipe);

}  // namespace gputrain::nn
