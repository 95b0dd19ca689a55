// Loads the data sets whose samples are tokens: files, synthetic tokens, and those of a host program.
#pragma once

#include "runtime/data/dataset_types.hpp"

namespace gputrain {

// Throws InputError.
Dataset load_tokens(const Settings& settings, const DataRequest& request);

}  // namespace gputrain
