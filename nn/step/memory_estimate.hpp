// Works out the memory that a step needs on its device, without having that device.
#pragma once

#include <optional>

#include "nn/step/recipe.hpp"

namespace gputrain::nn {

// In bytes.
struct MemoryEstimate {
  std::size_t persistent = 0;   // The weights, the optimizer and the data.
  std::size_t activations = 0;  // Includes the libraries' workspaces, which are the only guess in it.
  std::size_t workspaces = 0;   // That part of the activations, at most.
  std::size_t pinned = 0;       // In the host's memory, for this rank alone.
  std::size_t offloaded = 0;    // In the host's memory, for all ranks of a node together.

  std::size_t total() const { return persistent + activations; }
};

// Throws ModelError.
MemoryEstimate estimate_memory(const Recipe& recipe);

// Returns the fewest passes, from the recipe's own up, with which the step fits, or nothing if none do.
std::optional<int> fewest_passes(Recipe recipe, std::size_t available);

// Returns how many rows a forward pass of a recipe that does not train should take: `wanted` if that is given
// and fits, and otherwise enough to occupy the device.
int rows_to_infer(Recipe recipe, std::size_t available, std::optional<int> wanted = std::nullopt);

}  // namespace gputrain::nn
