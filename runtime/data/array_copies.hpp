// Finds the samples of arrays and tables that are copies of each other.
#pragma once

#include "runtime/data/sample_view.hpp"
#include "runtime/data/split.hpp"

namespace gputrain {

struct ViewPair {
  ViewPair(const ArrayPair& pair, const DataDescription& data)
      : inputs(pair.inputs, data.encoding.channels_last),
        targets(pair.targets, data.encoding.channels_last, data.ignored) {}

  SampleView inputs, targets;
};

// Samples are copies if the model would get the same input for them. `val` is null unless the data has a
// validation set of its own. Throws InputError.
RowHashes hash_samples(const ViewPair& train, const ViewPair* val, const nn::DataLayout& layout);

}  // namespace gputrain
