#include "nn/step/parameter_values.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "nn/core/half.hpp"
#include "nn/core/random.hpp"
#include "nn/core/thread_pool.hpp"

namespace gputrain::nn {
namespace {

constexpr std::int64_t values_per_block = 1 << 20;

float draw_value(const Initializer& initializer, RandomKey key) {
  if (initializer.kind == Initializer::constant) return initializer.value;
  if (initializer.kind == Initializer::uniform) return initializer.value * (2 * key.uniform() - 1);
  // This is the Box-Muller transform.
  const float radius = std::sqrt(-2 * std::log(1 - key.uniform()));
  return initializer.value * radius * std::cos(2 * std::numbers::pi_v<float> * key.at(0).uniform());
}

// Treats `from` as a series of matrices of that size, and writes the transpose of each to `to`.
void transpose_each(std::span<const float> from, std::int64_t rows, std::int64_t columns,
                    std::span<float> to) {
  if (rows == 1 || columns == 1) return static_cast<void>(std::ranges::copy(from, to.begin()));
  for (std::int64_t start = 0; start < std::ssize(from); start += rows * columns) {
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t column = 0; column < columns; ++column)
        to[start + column * rows + row] = from[start + row * columns + column];
    }
  }
}

}  // namespace

void for_each_block(const Parameter& parameter, const ValueSource& source,
                    const std::function<void(std::int64_t, std::span<const float>)>& use,
                    std::launch reading) {
  const Shape& shape = parameter.shape;
  const std::int64_t block_size = round_up(values_per_block, shape.sample_size());
  std::vector<float> values;
  std::vector<float> next_values;
  const auto read = [&](std::int64_t first) {
    next_values.resize(std::min(block_size, shape.size() - first));
    source(parameter, first, next_values);
  };
  std::future<void> next = std::async(std::launch::deferred, read, 0);
  for (std::int64_t first = 0; first < shape.size(); first += block_size) {
    next.get();
    values.swap(next_values);
    if (first + block_size < shape.size()) next = std::async(reading, read, first + block_size);
    use(first, values);
  }
}

Tensor block_of(const Tensor& tensor, std::int64_t first, std::size_t count) {
  return tensor.slice(first, tensor.shape.with_rows(static_cast<int>(count / tensor.shape.sample_size())));
}

void upload(Backend& backend, const Parameter& parameter, const ValueSource& source, std::launch reading,
            std::vector<Tensor> more_copies) {
  more_copies.insert(more_copies.begin(), {parameter.value, parameter.half});
  const auto write = [&](std::int64_t first, std::span<const float> values) {
    for (const Tensor& copy : more_copies) {
      if (!copy) continue;
      const Tensor block = block_of(copy, first, values.size());
      copy.type == DType::f32 ? backend.write(block, values.data())
                              : backend.write(block, to_half(values, copy.type).data());
    }
  };
  for_each_block(parameter, source, write, reading);
}

std::vector<float> to_torch_order(const Parameter& parameter, std::span<const float> values) {
  const Shape& shape = parameter.shape;
  std::vector<float> torch_values(values.size());
  transpose_each(values, std::int64_t{shape.h} * shape.w, shape.c, torch_values);
  return torch_values;
}

void from_torch_order(const Parameter& parameter, std::span<const float> torch_values,
                      std::span<float> values) {
  const Shape& shape = parameter.shape;
  transpose_each(torch_values, shape.c, std::int64_t{shape.h} * shape.w, values);
}

ValueSource initial_values(const Parameters& parameters, std::uint64_t seed, int threads) {
  std::map<std::string, RandomKey> keys;
  for (std::size_t i = 0; i < parameters.size(); ++i)
    keys[parameters[i].name] = random_key(seed, RandomUse::weights).at(i);
  return [keys, pool = std::make_shared<ThreadPool>(threads)](const Parameter& parameter, std::int64_t first,
                                                              std::span<float> values) {
    constexpr std::size_t chunk = 1 << 14;
    const RandomKey key = keys.at(parameter.name);
    const auto fill_chunk = [&](std::size_t index) {
      for (std::size_t i = index * chunk; i < std::min((index + 1) * chunk, values.size()); ++i)
        values[i] = draw_value(parameter.initializer, key.at(first + i));
    };
    if (values.size() <= chunk) return fill_chunk(0);
    pool->for_each(ceil_div(values.size(), chunk), fill_chunk).get();
  };
}

HostValues::HostValues(const Parameters& parameters, const ValueSource& source) {
  for (const Parameter& parameter : parameters) add(parameter, source);
}

void HostValues::add(const Parameter& parameter, const ValueSource& source) {
  const auto whole = std::make_shared<std::vector<float>>();
  whole->reserve(parameter.shape.size());
  for_each_block(parameter, source, [&](std::int64_t /*first*/, std::span<const float> values) {
    whole->insert(whole->end(), values.begin(), values.end());
  });
  by_name_[parameter.name] = whole;
}

void HostValues::operator()(const Parameter& parameter, std::int64_t first, std::span<float> values) const {
  std::copy_n(by_name_.at(parameter.name)->begin() + first, values.size(), values.begin());
}

}  // namespace gputrain::nn
