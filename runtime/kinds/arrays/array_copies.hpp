// Finds the samples of arrays and tables that are copies of each other.
#pragma once

#include "runtime/data/split.hpp"
#include "runtime/kinds/arrays/array_pair.hpp"
#include "runtime/kinds/arrays/options.hpp"
#include "runtime/kinds/arrays/sample_view.hpp"

namespace gputrain {

struct ViewPair {
  ViewPair(const ArrayPair& pair, const DataDescription& data)
      : inputs(pair.inputs, has_channels_last(data.schema)),
        targets(pair.targets, has_channels_last(data.schema), data.ignored) {}

  SampleView inputs, targets;
};

// Samples are copies if the model would get the same input for them. `val` is null unless the data has a
// validation set of its own. Throws InputError.
RowHashes hash_samples(const ViewPair& train, const ViewPair* val, const nn::DataLayout& layout);

}  // namespace gputrain
