// Loads the data sets whose samples are tokens: files, synthetic tokens, and those of a host program.
#pragma once

#include "runtime/data/dataset.hpp"

namespace gputrain {

// Throws InputError.
Dataset load_tokens(const DataJob& job);

}  // namespace gputrain
