// Finds models that are valid, but that would not learn what their data is there to teach.
#pragma once

#include "runtime/data/dataset_types.hpp"

namespace gputrain {

// Throws InputError if the scores of a new run would mean nothing. A run that has begun is left to go on.
void check_model_suits_data(const Settings& settings, const DataDescription& data, bool starts_a_run,
                            std::vector<std::string>& notes);

}  // namespace gputrain
