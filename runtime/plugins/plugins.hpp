// Loads the plugins that a config lists. What they add holds for that config alone.
#pragma once

#include "nn/layers/table.hpp"
#include "nn/objectives/objective.hpp"
#include "runtime/yaml/value.hpp"

namespace gputrain {

struct Plugins {
  // Reads `plugins` and `requires` of the model's section, without recording them. Throws InputError.
  explicit Plugins(const Value& model);

  std::vector<fs::path> files;
  std::string names;  // Such as "snake 1.0, focal 2", which is what `requires` holds.
  nn::Registry<nn::LayerReader> layers = nn::layer_table();
  nn::Registry<nn::Objective> objectives = nn::objective_table();
};

// Loads the plugins that the config lists, and returns their files.
std::vector<fs::path> plugins_of(const Config& config);

// A config that was found in a run folder or a checkpoint may be anyone's, so it must not choose what code
// runs. Returns it with the plugins that the user has named in place of its own.
Config with_plugins(Config found, const std::vector<fs::path>& named);

}  // namespace gputrain
