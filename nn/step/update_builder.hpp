// Adds to a step what follows from its gradients: their exchange between ranks, and the update.
#pragma once

#include "nn/step/step_graph.hpp"

namespace gputrain::nn {

class UpdateBuilder {
 public:
  // Allocates the optimizer's state. The model must have declared its parameters.
  UpdateBuilder(const Recipe& recipe, StepGraph& step);

  // With a sharded optimizer, a step begins by fetching the weights that other ranks have updated. Each layer
  // waits only for its own, so the forward pass hides the rest. `ops` is a step's first pass.
  void insert_gather(Program& ops);
  // For a pass that is not the step's last: keeps its statistics, which the next would overwrite.
  void append_statistics_sum(Program& ops) const;
  // These two are for a step's last pass, and must be called in this order.
  void insert_exchange(Program& ops);
  void append_update(Program& ops);

 private:
  void add_gather_program();
  Program gather_weights_read_in_f32();
  Tensor append_gradient_norm(Program& ops);

  const Recipe& recipe_;
  StepGraph& step_;
  Graph& graph_;
  const ParameterStore& store_;
  Tensor earlier_statistics_;  // The sum over all passes of a step but the last.
  Program widening_;           // Brings gradients that have travelled in 16 bits back to f32.
};

}  // namespace gputrain::nn
