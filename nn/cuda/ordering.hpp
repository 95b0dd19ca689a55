// Which ops must wait for which. All others may run side by side in the captured graph.
#pragma once

#include <span>
#include <vector>

#include "nn/cuda/fused_ops.hpp"
#include "nn/graph/arena.hpp"

namespace gputrain::nn::cuda {

// Nothing but the update waits for these, so they can fill the gaps that the rest of the step leaves.
bool is_background(const FusedOp& op);

// For profilers: "forward", "backward" and so on.
const char* phase_of(const FusedProgram& program, std::size_t index);

// Like plan_arena, but keeps a background op's buffers a little longer: reusing them at once would make the
// next op wait for it.
Layout plan_arena_for_overlap(std::span<const Buffer> buffers, const FusedProgram& program,
                              std::vector<Access> steps);

// For each op, the earlier ones that it directly waits for: those with which it shares bytes that either
// writes.
std::vector<std::vector<int>> find_dependencies(std::span<const Buffer> buffers, const Layout& arena,
                                                const FusedProgram& program, std::span<const Access> steps);

}  // namespace gputrain::nn::cuda
