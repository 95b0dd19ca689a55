// Finds models that are valid, but that would not learn what their data is there to teach.
#pragma once

#include "runtime/config/settings.hpp"
#include "runtime/data/dataset.hpp"

namespace gputrain {

// Throws InputError if the scores of a new run would mean nothing. A run that has begun is left to go on.
void check_model_suits_data(const Settings& settings, bool starts_a_run, Dataset& dataset);

}  // namespace gputrain
