// Adds to a step what follows from its gradients: their exchange between ranks, and the update.
#pragma once

#include <span>

#include "nn/step/step_graph.hpp"

namespace gputrain::nn {

class UpdateBuilder {
 public:
  // Allocates the optimizer's state. The model must have declared its parameters.
  UpdateBuilder(const Recipe& recipe, StepGraph& step);

  // With a sharded optimizer, a step begins by fetching the weights that other ranks have updated. Each layer
  // waits only for its own, so the forward pass hides the rest. `ops` is a step's first pass.
  void insert_gather(Program& ops);
  // Moves each page's gradient to its share as soon as the backward pass has completed it. With several
  // shares, that sums it over the ranks. `insert_exchange` does this for the last pass.
  void insert_page_sums(Program& ops, bool is_first_pass);
  // For a pass that is not the step's last: keeps its statistics, which the next would overwrite.
  void append_statistics_sum(Program& ops) const;
  // These two are for a step's last pass, and must be called in this order.
  void insert_exchange(Program& ops);
  void append_update(Program& ops);

 private:
  void add_shares_of_pages();
  void add_averages();
  // Returns this rank's part of a bucket, in one of the buffers.
  Tensor own_part(const Bucket& bucket, Tensor FlatBuffers::*buffer) const;
  std::span<const Bucket> unpaged_buckets() const {
    return std::span(step_.bucket_plan.buckets).subspan(store_.pages.size());
  }
  Lifetime lifetime_of_state() const {
    return recipe_.savings.offload ? Lifetime::host_visible : Lifetime::persistent;
  }
  void add_gather_program();
  Program gather_weights_read_in_f32();
  Tensor append_gradient_norm(Program& ops);

  const Recipe& recipe_;
  StepGraph& step_;
  Graph& graph_;
  const ParameterStore& store_;
  Tensor earlier_statistics_;  // The sum over all passes of a step but the last.
  // Brings gradients that have travelled in 16 bits back to f32, and adds those that have travelled as rows.
  Program before_update_;
};

}  // namespace gputrain::nn
