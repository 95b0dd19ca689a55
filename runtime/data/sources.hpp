// Finds and reads the arrays that the config's `data` section names, with the reader for their format.
#pragma once

#include "runtime/data/array_pair.hpp"
#include "runtime/data/cifar.hpp"
#include "runtime/data/dataset_types.hpp"

namespace gputrain {

// Throws InputError.
SourceArrays read_sources(const Settings& settings, const DataRequest& request);

}  // namespace gputrain
