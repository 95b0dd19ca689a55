// Turns the columns of CSV files into inputs and targets. What is missing or ambiguous is refused, with its
// row and column.
#pragma once

#include "runtime/data/array_pair.hpp"
#include "runtime/data/dataset_types.hpp"

namespace gputrain {

// `known` has the columns of an earlier training, if they are to be kept.
Sources read_tables(const Settings& settings, const Encoding& known, DataUse use);

}  // namespace gputrain
