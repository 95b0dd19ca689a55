// Turns the columns of CSV files into arrays of inputs and targets. A missing or ambiguous value throws an
// InputError that gives its row and column.
#pragma once

#include "runtime/kinds/arrays/array_pair.hpp"
#include "runtime/kinds/tables/options.hpp"

namespace gputrain {

// The columns are those of the starting weights if they have any, and are otherwise inferred from the
// training table. The inputs have one value for each column; one_hot.hpp expands the categories.
SourceArrays read_tables(const DataJob& job, const TableOptions& options);

}  // namespace gputrain
