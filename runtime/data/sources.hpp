// Finds and reads the arrays that the `data` section names.
#pragma once

#include <optional>

#include "runtime/config/settings.hpp"
#include "runtime/data/array.hpp"

namespace gputrain {

struct ArrayPair {
  Array inputs, targets;
};

struct Sources {
  ArrayPair train;
  std::optional<ArrayPair> val;
};

Sources read_sources(const Settings& settings);

}  // namespace gputrain
