// The table of op cases: small models that between them use every layer op, on odd sizes and on the sizes
// that take the vectorised and fused paths.
#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "nn/model/layers.hpp"

namespace gputrain::nn {

struct OpCase {
  std::string name;
  Shape input;
  Layers layers;

  friend std::ostream& operator<<(std::ostream& out, const OpCase& op_case) { return out << op_case.name; }
};

const std::vector<OpCase>& op_cases();

}  // namespace gputrain::nn
