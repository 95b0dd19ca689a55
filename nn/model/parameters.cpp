#include "nn/model/parameters.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "nn/core/random.hpp"

namespace gputrain::nn {
namespace {

float draw_value(const Initializer& initializer, RandomKey key) {
  if (initializer.kind == Initializer::constant) return initializer.value;
  if (initializer.kind == Initializer::uniform) return initializer.value * (2 * key.uniform() - 1);
  const float radius = std::sqrt(-2 * std::log(1 - key.uniform()));  // Box-Muller
  return initializer.value * radius * std::cos(2 * std::numbers::pi_v<float> * key.at(0).uniform());
}

// Calls visit(index in the flat buffer, index in PyTorch's tensor) for every element.
template <class Visit>
void pair_layouts(const Parameter& parameter, Visit visit) {
  const Shape& shape = parameter.shape;
  const std::int64_t area = std::int64_t{shape.h} * shape.w;
  std::int64_t ours = parameter.offset;
  for (std::int64_t n = 0; n < shape.n; ++n) {
    for (std::int64_t pixel = 0; pixel < area; ++pixel) {
      for (std::int64_t c = 0; c < shape.c; ++c) visit(ours++, (n * shape.c + c) * area + pixel);
    }
  }
}

}  // namespace

const Parameter& Parameters::declare(Parameter parameter) {
  const auto known = std::ranges::find(tensors, parameter.name, &Parameter::name);
  if (known != tensors.end()) return *known;
  parameter.offset = size;
  size += round_up(parameter.shape.size(), alignment);
  return tensors.emplace_back(std::move(parameter));
}

std::int64_t Parameters::trainable_count() const {
  std::int64_t count = 0;
  for (const Parameter& parameter : tensors)
    count += parameter.is_statistic() || parameter.is_frozen ? 0 : parameter.shape.size();
  return count;
}

bool starts_with_parts(const std::string& name, const std::string& pattern) {
  return name == pattern || name.starts_with(pattern + ".");
}

std::vector<float> initial_weights(const Parameters& parameters, std::uint64_t seed) {
  std::vector<float> flat(parameters.size);
  for (std::size_t index = 0; index < parameters.tensors.size(); ++index) {
    const Parameter& parameter = parameters.tensors[index];
    const RandomKey key = random_key(seed, RandomUse::weights).at(index);
    for (std::int64_t i = 0; i < parameter.shape.size(); ++i) {
      flat[parameter.offset + i] = draw_value(parameter.initializer, key.at(i));
    }
  }
  return flat;
}

std::vector<float> to_torch_layout(const Parameter& parameter, std::span<const float> flat) {
  std::vector<float> values(parameter.shape.size());
  pair_layouts(parameter, [&](std::int64_t ours, std::int64_t theirs) { values[theirs] = flat[ours]; });
  return values;
}

void from_torch_layout(const Parameter& parameter, std::span<const float> values, std::span<float> flat) {
  pair_layouts(parameter, [&](std::int64_t ours, std::int64_t theirs) { flat[ours] = values[theirs]; });
}

}  // namespace gputrain::nn
