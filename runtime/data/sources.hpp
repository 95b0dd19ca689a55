// Finds and reads the arrays that the `data` section names.
#pragma once

#include "runtime/data/array_pair.hpp"
#include "runtime/data/cifar.hpp"
#include "runtime/data/dataset_types.hpp"

namespace gputrain {

Sources read_sources(const Settings& settings, const Encoding& known, DataUse use);

}  // namespace gputrain
