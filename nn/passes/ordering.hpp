// Finds which ops must wait for which. All others may run side by side in the CUDA graph.
#pragma once

#include <span>
#include <vector>

#include "nn/passes/arena.hpp"

namespace gputrain::nn {

// Only the update waits for a background op, such as a weight gradient. Such ops run at a low priority, and
// fill the gaps that the rest of the step leaves.
bool is_background(const Op& op);

// Returns the label under which profilers show an op: "forward", "backward" and so on.
const char* phase_name(const Program& program, std::size_t index);

// Like plan_arena, but keeps a background op's buffers alive a little longer, since the op that reuses them
// has to wait for it. `accesses` has an entry for each op, which includes its workspace.
MemoryLayout plan_arena_for_overlap(std::span<const Buffer> buffers, const Program& program,
                                    std::vector<Access> accesses);

// Returns for each op the indices of the earlier ops that it waits for. Two ops are ordered if they share
// bytes that at least one of them writes. Dependencies that follow from others are left out.
std::vector<std::vector<int>> find_dependencies(std::span<const Buffer> buffers, const MemoryLayout& arena,
                                                const Program& program, std::span<const Access> accesses);

}  // namespace gputrain::nn
