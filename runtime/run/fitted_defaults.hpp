// Sets the defaults that depend on the data, and on whether the model starts from trained weights.
#pragma once

#include "runtime/config/settings.hpp"
#include "runtime/data/dataset.hpp"

namespace gputrain {

// Returns the settings with those defaults spelt out, for a run on `ranks` ranks. Throws InputError.
Settings fit_defaults(const Settings& settings, const DataDescription& data, int ranks = 1);

// Adds a note on each fitted default that a user might not expect.
void note_fitted_defaults(const Settings& stated, const Settings& fitted, Dataset& dataset);

}  // namespace gputrain
