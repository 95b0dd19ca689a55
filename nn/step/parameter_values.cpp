#include "nn/step/parameter_values.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "nn/core/half.hpp"
#include "nn/core/random.hpp"

namespace gputrain::nn {
namespace {

std::int64_t block_size_of(const Shape& shape) {
  return round_up<std::int64_t>(1 << 20, shape.sample_size());
}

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
                    const std::function<void(std::int64_t, std::span<const float>)>& use) {
  const Shape& shape = parameter.shape;
  std::vector<float> values;
  for (std::int64_t first = 0; first < shape.size(); first += block_size_of(shape)) {
    values.resize(std::min(block_size_of(shape), shape.size() - first));
    source(parameter, first, values);
    use(first, values);
  }
}

Tensor block_of(const Tensor& tensor, std::int64_t first, std::size_t count) {
  return tensor.slice(first, tensor.shape.with_rows(static_cast<int>(count / tensor.shape.sample_size())));
}

void WeightUploader::add(const Parameter& parameter, const ValueSource& source,
                         std::vector<Tensor> more_copies) {
  more_copies.insert(more_copies.begin(), {parameter.value, parameter.half});
  std::erase_if(more_copies, [](const Tensor& copy) { return !copy; });
  const Shape& shape = parameter.shape;
  for (std::int64_t first = 0; first < shape.size(); first += block_size_of(shape)) {
    if (pending_.size() == max_pending_) write_oldest();
    if (spare_.empty()) spare_.emplace_back();
    pending_.splice(pending_.end(), spare_, spare_.begin());
    Block& block = pending_.back();
    const std::int64_t count = std::min(block_size_of(shape), shape.size() - first);
    block.copies.clear();
    for (const Tensor& copy : more_copies) block.copies.push_back(block_of(copy, first, count));
    block.is_read = pool_.for_each(1, [&parameter, &source, &block, first, count](std::size_t /*index*/) {
      block.values.resize(count);
      source(parameter, first, block.values);
      if (parameter.half) block.halves = to_half(block.values, parameter.half.type);
    });
  }
}

void WeightUploader::write_oldest() {
  Block& block = pending_.front();
  block.is_read.get();
  for (const Tensor& copy : block.copies)
    copy.type == DType::f32 ? backend_.write(copy, block.values.data())
                            : backend_.write(copy, block.halves.data());
  spare_.splice(spare_.end(), pending_, pending_.begin());
}

void WeightUploader::finish() {
  while (!pending_.empty()) write_oldest();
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
