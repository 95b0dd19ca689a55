// Turns the columns of CSV files into arrays of inputs and targets. A missing or ambiguous value throws an
// InputError that gives its row and column.
#pragma once

#include "runtime/data/array_pair.hpp"
#include "runtime/data/dataset_types.hpp"

namespace gputrain {

// The columns are those of the starting weights if they have any, and are otherwise inferred from the
// training table. The inputs have one value for each column; one_hot.hpp expands the categories.
SourceArrays read_tables(const Settings& settings, const DataRequest& request);

}  // namespace gputrain
