// Finds and reads the arrays that the `data` section names.
#pragma once

#include <optional>

#include "runtime/data/dataset.hpp"
#include "runtime/formats/array.hpp"

namespace gputrain {

struct ArrayPair {
  Array inputs, targets;
  std::vector<std::string> names;  // of the samples, if they have any
};

struct Sources {
  ArrayPair train;
  std::optional<ArrayPair> val;
  Encoding encoding;
  std::vector<std::string> notes;
};

Sources read_sources(const Settings& settings, const Encoding& known, DataUse use);

// Throws InputError unless each input has a target.
ArrayPair matched(ArrayPair pair);

// Zeros, for inputs that come without targets.
Array no_targets_for(const Array& inputs);

Sources read_cifar(const Settings& settings);
void append_cifar_records(const std::string& name, std::string_view bytes, std::size_t label_bytes,
                          ArrayPair& pair);

}  // namespace gputrain
