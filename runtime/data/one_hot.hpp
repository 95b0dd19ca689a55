// Expands the categories of a table to one-hot inputs. Until then a row holds one value for each column: a
// number, or the index of a category.
#pragma once

#include <memory>

#include "runtime/data/sample_source.hpp"

namespace gputrain {

// The value of a category that the model does not know. All inputs of its column are zero.
constexpr int no_category = -1;

// Gives a data set of such rows the layout and the moments of its one-hot inputs. If those would take much
// more memory, the rows stay as they are, with the storage `table_rows`.
void expand_categories(Dataset& dataset);

// Returns a reader that expands each row of `table_rows` storage when it is loaded.
std::unique_ptr<SampleSource> open_table_rows(const DataDescription& data, const SharedMemory& memory);

}  // namespace gputrain
