// Defines the methods of the public Tensor.
#include <gputrain/errors.hpp>
#include <gputrain/tensor.hpp>

#include <functional>
#include <numeric>

namespace gputrain {

std::int64_t Tensor::size() const {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
}

std::span<const float> Tensor::floats() const {
  if (type != float32 || memory != host)
    throw InputError("this tensor is not float32 in host memory\nuse its `data`");
  return {static_cast<const float*>(data), static_cast<std::size_t>(size())};
}

}  // namespace gputrain
