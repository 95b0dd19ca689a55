// Turns the columns of CSV files into arrays of inputs and targets. A missing or ambiguous value throws an
// InputError that gives its row and column.
#pragma once

#include "runtime/data/array_pair.hpp"
#include "runtime/data/dataset_types.hpp"

namespace gputrain {

// If `trained_encoding` has columns, from the training of the starting weights, the tables are encoded with
// those. Otherwise the columns are inferred from the training table.
SourceArrays read_tables(const Settings& settings, const Encoding& trained_encoding, DataUse use);

}  // namespace gputrain
