// Expands the categories of a table to one-hot inputs. Until then a row holds one value for each column: a
// number, or the index of a category.
#pragma once

#include <memory>

#include "runtime/kinds/tables/options.hpp"

namespace gputrain {

// The value of a category that the model does not know. All inputs of its column are zero.
constexpr int no_category = -1;

// Gives a data set of such rows the layout and the normalisation of its one-hot inputs. If those would take
// much more memory, the rows stay as they are, with the storage `packed`.
void expand_categories(const std::vector<Column>& columns, Dataset& dataset);

// Returns a reader that expands each row of `packed` storage when it is loaded.
std::unique_ptr<SampleSource> open_table_rows(const DataDescription& data, const SharedMemory& memory);

}  // namespace gputrain
