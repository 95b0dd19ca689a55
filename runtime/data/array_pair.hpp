// Declares what the readers of array formats return: inputs and targets, as the files hold them.
#pragma once

#include <fmt/format.h>

#include <optional>

#include "runtime/config/encoding.hpp"
#include "runtime/formats/array.hpp"

namespace gputrain {

// Each row's value of data.split_by and of data.split_order. Either list may be empty.
struct SplitKeys {
  std::vector<double> groups, times;

  std::size_t rows() const { return std::max(groups.size(), times.size()); }
};

struct ArrayPair {
  Array inputs, targets;
  std::vector<std::string> names;  // Each sample's name, such as a table's ID or row number; may be empty.
  std::vector<std::string> masks;  // The targets of a manifest, if they are the names of files.
};

// SourceArrays is everything that one format's reader found.
struct SourceArrays {
  ArrayPair train;
  std::optional<ArrayPair> val;  // Empty if the data has no validation set of its own.
  Encoding encoding;
  std::vector<std::string> notes;  // Remarks for the user.
  SplitKeys split_keys;

  bool is_val_the_training_set() const {
    if (!val) return false;
    const Array& inputs = train.inputs;
    return inputs.borrowed != nullptr ? inputs.borrowed == val->inputs.borrowed
                                      : is_same_file(inputs.name, val->inputs.name);
  }
};

// Returns `pair`, or throws InputError unless it has as many targets as inputs.
inline ArrayPair check_sample_counts(ArrayPair pair) {
  if (pair.inputs.samples() == pair.targets.samples()) return pair;
  throw InputError(
      fmt::format("{} has {} samples, but {} has {}\neach input needs one target, along the first axis",
                  pair.inputs.name, pair.inputs.samples(), pair.targets.name, pair.targets.samples()));
}

// Returns placeholder targets for inputs that have none, as in prediction.
inline Array make_zero_targets(const Array& inputs) {
  return {.dimensions = {inputs.samples()}, .bytes = std::vector<std::uint8_t>(inputs.samples())};
}

}  // namespace gputrain
