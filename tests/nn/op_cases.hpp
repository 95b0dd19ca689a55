// The table of op cases: small models that between them use every layer op, on odd sizes and on the sizes
// that take the vectorised and fused paths.
#pragma once

#include <optional>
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

  std::string layers;  // As in make_case. It is empty for a model that no config could describe.

  // These ask for the passes that prepare a model for a GPU. Tensors of at least `pads_from` values are
  // padded.
  bool joins = false;
  std::optional<std::int64_t> pads_from;

  // If there is a vocabulary, the input is tokens.
  int vocabulary = 0, end_token = -1;
  int documents = 0;  // As in Attention. Zero leaves room for one in every two tokens.
  bool fp8 = false, recomputes = false;

  OpCase prepared(std::optional<std::int64_t> min_size_to_pad) const {
    OpCase result = *this;
    result.joins = true;
    result.pads_from = min_size_to_pad;
    return result;
  }

  friend std::ostream& operator<<(std::ostream& out, const OpCase& op_case) { return out << op_case.name; }
};

const std::vector<OpCase>& op_cases();

// Returns a seeded list of layers such as a user might write, with odd sizes, groups, and every activation
// and norm. Its name is the list itself.
OpCase random_case(std::uint64_t seed);

// Returns a case of a built-in language model with those options, on a vocabulary of 11.
OpCase family_case(const std::string& name, const std::string& family, const Shape& input, int end_token,
                   const std::string& options);

// `layers` has the items of model.layers, separated by commas.
OpCase make_case(const std::string& name, const Shape& input, const std::string& layers,
                 const std::vector<std::string>& frozen = {});

}  // namespace gputrain::nn
