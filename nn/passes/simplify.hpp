// Passes that take work out of programs without changing a kernel.
#pragma once

#include "nn/graph/graph.hpp"

namespace gputrain::nn {

// Removes the ops whose results are temporaries that no later op reads.
void remove_dead_ops(const Graph& graph, Program& program);

// Moves the ops that only derive small tensors from frozen parameters to `preparation`, and makes their
// results persistent. An adapter's matrices and a batch norm's factors are then not computed in every pass.
void hoist_constants(Graph& graph, Program& program, Program& preparation);

}  // namespace gputrain::nn
