// Declares what the readers of array formats return: inputs and targets, as the files hold them.
#pragma once

#include <fmt/format.h>

#include <optional>

#include "runtime/config/encoding.hpp"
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

// Returns `pair`, or throws InputError unless it has as many targets as inputs.
inline ArrayPair matched(ArrayPair pair) {
  if (pair.inputs.samples() == pair.targets.samples()) return pair;
  throw InputError(
      fmt::format("{} has {} samples, but {} has {}\neach input needs one target, along the first axis",
                  pair.inputs.name, pair.inputs.samples(), pair.targets.name, pair.targets.samples()));
}

// Returns placeholder targets for inputs that have none, as in prediction.
inline Array no_targets_for(const Array& inputs) {
  return {.dimensions = {inputs.samples()}, .bytes = std::vector<std::uint8_t>(inputs.samples())};
}

}  // namespace gputrain
