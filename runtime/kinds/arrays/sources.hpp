// Finds and reads the arrays that the config's `data` section names, with the reader for their format.
#pragma once

#include "runtime/kinds/arrays/array_pair.hpp"
#include "runtime/kinds/arrays/options.hpp"

namespace gputrain {

// Throws InputError.
SourceArrays read_sources(const DataJob& job, const ArrayOptions& options);

}  // namespace gputrain
