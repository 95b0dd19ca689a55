// Reads arrays in each of their formats, and makes a data set of them.
#pragma once

#include <fmt/format.h>

#include "runtime/data/split.hpp"
#include "runtime/formats/array.hpp"
#include "runtime/kinds/arrays/options.hpp"

namespace gputrain {

// Inputs and targets, as the files hold them.
struct ArrayPair {
  Array inputs, targets;
  std::vector<std::string> names;  // Each sample's name, such as a table's ID or row number; may be empty.
  std::vector<std::string> masks;  // The targets of a manifest, if they are the names of files.
};

// SourceArrays is everything that one format's reader found.
struct SourceArrays {
  ArrayPair train;
  std::optional<ArrayPair> val;  // Empty if the data has no validation set of its own.
  DataSchema schema;
  std::vector<std::string> notes;  // Remarks for the user.
  SplitKeys split_keys;
  bool is_signal = false, is_made_up = false;
  std::vector<std::string> input_names;  // A table's columns. A column of categories has an empty name.
  bool lacks_rows = false;               // As in Dataset.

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

// Gives signals an axis of height 1. Targets of two axes have one too if they are a label for each position.
inline void add_height_axis(ArrayPair& pair, bool channels_last, bool has_label_maps) {
  for (Array* array : {&pair.inputs, &pair.targets}) {
    nn::Dims& sides = array->dimensions;
    if (sides.size() == 3) sides.insert(sides.begin() + (channels_last ? 1 : 2), 1);
    if (sides.size() == 2 && (array == &pair.inputs || has_label_maps)) sides.insert(sides.begin() + 1, 1);
  }
}

// Returns placeholder targets for inputs that have none, as in prediction.
inline Array make_zero_targets(const Array& inputs) {
  return {.dimensions = {inputs.samples()}, .bytes = std::vector<std::uint8_t>(inputs.samples())};
}

// Finds and reads the arrays that the config's `data` section names. Throws InputError.
SourceArrays read_sources(const DataJob& job, const ArrayOptions& options);

// Appends the images and labels of one CIFAR file to `pair`. `label_bytes` is 1 for CIFAR-10 and 2 for
// CIFAR-100. `name` is the file's name in messages.
void append_cifar_records(const std::string& name, std::string_view bytes, std::size_t label_bytes,
                          ArrayPair& pair);

Dataset load_arrays(const DataJob& job, SourceArrays sources);

// Returns a reader for a data set whose storage is `files`.
std::unique_ptr<SampleSource> open_array_files(const DataDescription& data, const SharedMemory& memory);

}  // namespace gputrain
