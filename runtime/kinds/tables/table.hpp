// Turns the columns of CSV files into inputs and targets. A missing or ambiguous value throws an InputError
// that gives its row and column.
#pragma once

#include "runtime/kinds/arrays/array_dataset.hpp"
#include "runtime/kinds/tables/options.hpp"

namespace gputrain {

// The columns are those of the starting weights if they have any, and are otherwise inferred from the
// training table. The inputs have one value for each column: a number, or the index of a category.
SourceArrays read_tables(const DataJob& job, const TableOptions& options);

// Gives a data set of such rows the layout and the normalisation of its one-hot inputs. If those would take
// much more memory, the rows stay as they are, with the storage `packed`.
void expand_categories(const std::vector<Column>& columns, Dataset& dataset);

// Returns a reader that expands each row of `packed` storage when it is loaded.
std::unique_ptr<SampleSource> open_table_rows(const DataDescription& data, const SharedMemory& memory);

}  // namespace gputrain
