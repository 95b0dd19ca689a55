#include "nn/step/step_graph.hpp"

namespace gputrain::nn {

Tensor StepGraph::averaged(Tensor parameter) const {
  for (const auto& [flat, averages] : {std::pair(store.weights, averaged_weights),
                                       {store.half_weights, averaged_half_weights},
                                       {store.running_statistics, averaged_statistics}}) {
    if (averages && parameter.buffer == flat.buffer) parameter.buffer = averages.buffer;
  }
  return parameter;
}

}  // namespace gputrain::nn
