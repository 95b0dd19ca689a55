// An objective is what train.loss names. Each adds itself to the table here; docs/extending.md explains how.
#pragma once

#include <functional>

#include "nn/core/registry.hpp"
#include "nn/graph/graph.hpp"
#include "nn/graph/step_ops.hpp"

namespace gputrain::nn {

// What a model's outputs stand for. The checks of the data, the figures and the predictions depend only on
// this.
enum class TargetKind : std::uint8_t {
  classes,  // One class for each sample or pixel. The outputs are the logits of a softmax.
  labels,   // Any number of labels. Each output is the logit of one.
  values    // Quantities, as in a regression.
};

struct Objective {
  std::string name;
  TargetKind targets = TargetKind::classes;
  // Those of train.label_smoothing, class_weights and pos_weight that the objective takes.
  std::vector<std::string> options;
  // The loss of one output, for labels and values. `eval` and the report compute each sample's loss with it.
  float (*loss_of_output)(float output, float target) = nullptr;

  // Appends the ops that write the totals and the gradient of `loss`. The batch is that of all ranks.
  std::function<void(const Loss& loss, int batch_size, Graph& graph, Program& ops)> append_ops =
      [](const Loss& loss, int /*batch_size*/, Graph& /*graph*/, Program& ops) { ops.emplace_back(loss); };
  // True if the ops compute more than the host can repeat, so that `eval` must take the loss from the device.
  bool is_device_only = false;
  bool needs_class_maps = false;  // True if every pixel must have a class.
};

inline Registry<Objective>& objective_table() {
  static Registry<Objective> table("objective");
  return table;
}

inline void register_objective(const Objective& objective) {
  objective_table().add(objective.name, objective);
}

}  // namespace gputrain::nn
