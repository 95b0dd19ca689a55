// A model's tensors: their places in the flat buffer, their first values, and PyTorch's layout of them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "nn/core/tensor.hpp"

namespace gputrain::nn {

enum class Role : std::uint8_t { weight, bias, norm_weight, norm_bias, running_mean, running_variance };

struct Initializer {
  enum Kind { constant, uniform, normal };

  Kind kind = constant;
  float value = 0;  // the constant, the bound or the standard deviation
};

struct Parameter {
  std::string name;
  Role role = Role::weight;
  Shape shape;
  std::vector<std::int64_t> torch_shape;
  Initializer initializer;
  float momentum = 0;  // of a running statistic
  std::int64_t offset = 0;
  bool is_frozen = false;

  bool is_statistic() const { return role == Role::running_mean || role == Role::running_variance; }
};

// In forward order, so whatever the backward pass has finished is one slice at the end.
struct Parameters {
  // Keeps 16-bit weights on the 256-byte boundaries that cuBLASLt's fastest kernels want.
  static constexpr std::int64_t alignment = 128;

  std::vector<Parameter> tensors;
  std::int64_t size = alignment;  // the first block is where the gradient buffer keeps its LossTotals

  // Returns the tensor of that name, adding it if it is new.
  const Parameter& declare(Parameter parameter);
  std::int64_t trainable_count() const;
};

// Whether `pattern` is the name, or dotted parts that it starts with.
bool starts_with_parts(const std::string& name, const std::string& pattern);

std::vector<float> initial_weights(const Parameters& parameters, std::uint64_t seed);

std::vector<float> to_torch_layout(const Parameter& parameter, std::span<const float> flat);
void from_torch_layout(const Parameter& parameter, std::span<const float> values, std::span<float> flat);

}  // namespace gputrain::nn
