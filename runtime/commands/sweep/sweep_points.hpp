// Expands the values of --sweep into a config for each combination.
#pragma once

#include <gputrain/config.hpp>

#include <string>
#include <vector>

namespace gputrain {

constexpr std::size_t max_sweep_runs = 1000;

// One combination of the swept values.
struct SweepPoint {
  Config config;
  std::vector<std::string> changes;  // Each has the form KEY=VALUE, as for --set.
  int element = 0;                   // Its index in the sweep, or in a job array.
};

// Returns the Cartesian product of the sweeps, each of which has the form KEY=A,B,C. Throws InputError.
std::vector<SweepPoint> expand_sweeps(const Config& config, const std::vector<std::string>& sweeps);

// Splits a sweep's values at the commas that are outside brackets and quotes.
std::vector<std::string> split_values(std::string_view list);

// This name depends only on the point's values, so a run keeps its folder when a sweep is extended or
// reordered.
std::string folder_name(const SweepPoint& point);
// This one starts with the element, as Slurm's logs of a job array do.
std::string numbered_folder_name(const SweepPoint& point);

}  // namespace gputrain
