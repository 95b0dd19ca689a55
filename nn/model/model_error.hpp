// The error for a model that does not fit its data or its batch.
#pragma once

#include <stdexcept>
#include <string>

namespace gputrain::nn {

struct ModelError : std::runtime_error {
  ModelError(std::string origin, const std::string& message)
      : std::runtime_error(message), origin(std::move(origin)) {}

  std::string origin;  // the layer's, or empty
};

}  // namespace gputrain::nn
