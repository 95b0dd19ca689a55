// The table of op cases: small models that between them use every layer op, on odd sizes and on the sizes
// that take the vectorised and fused paths.
#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "nn/graph/builder.hpp"

namespace gputrain::nn {

struct OpCase {
  std::string name;
  Shape input;
  Layer model;
  std::vector<std::string> frozen;  // Prefixes of the names of frozen parameters.

  friend std::ostream& operator<<(std::ostream& out, const OpCase& op_case) { return out << op_case.name; }
};

const std::vector<OpCase>& op_cases();

// `layers` has the items of model.layers, separated by commas.
OpCase make_case(const std::string& name, const Shape& input, const std::string& layers,
                 const std::vector<std::string>& frozen = {});

}  // namespace gputrain::nn
