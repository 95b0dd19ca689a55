// Checks the gradients of a plugin's CPU kernels against finite differences, on random values.
#pragma once

#include <gputrain/plugin.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace gputrain::plugin {
namespace detail {

inline std::vector<float> random_values(std::int64_t count, std::mt19937& random) {
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return values;
}

// Returns the distance of `gradient` from the slopes of `loss` along `values`, as a part of their length.
template <class Loss>
double gradient_error(std::vector<float>& values, const std::vector<float>& gradient, Loss loss) {
  constexpr float step = 1.0F / 512;
  double squared_error = 0;
  double squared_slopes = 1e-12;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const float original = values[i];
    values[i] = original + step;
    const double above = loss();
    values[i] = original - step;
    const double slope = (above - loss()) / (2 * step);
    values[i] = original;
    squared_error += (slope - gradient[i]) * (slope - gradient[i]);
    squared_slopes += slope * slope;
  }
  return std::isnan(squared_error) ? HUGE_VAL : std::sqrt(squared_error / squared_slopes);
}

}  // namespace detail

// Both return the largest relative error among the gradients. Right ones give less than 0.01. Keep the shape
// small.
inline double gradient_error(const Layer& layer, const Shape& input, Options options = {},
                             unsigned seed = 0) {
  options.insert(layer.options.begin(), layer.options.end());
  std::mt19937 random(seed);
  const Description description = layer.describe(input, options);
  std::vector<std::vector<float>> values{detail::random_values(input.size(), random)};
  for (const Parameter& parameter : description.parameters)
    values.push_back(detail::random_values(
        std::accumulate(parameter.shape.begin(), parameter.shape.end(), 1, std::multiplies()), random));
  // They start with other values than zero, which shows a kernel that adds to them.
  std::vector<std::vector<float>> gradients = values;
  const std::vector<float> dy = detail::random_values(description.output.size(), random);
  std::vector<float> y(dy.size());
  LayerCall call{input, description.output, options,   values.front().data(),
                 {},    y.data(),           dy.data(), gradients.front().data()};
  for (std::size_t i = 1; i < values.size(); ++i) {
    call.parameters.push_back(values[i].data());
    call.dparameters.push_back(gradients[i].data());
  }
  const auto loss = [&] {
    layer.cpu.forward(call);
    return std::inner_product(y.begin(), y.end(), dy.begin(), 0.0);
  };
  loss();
  layer.cpu.backward(call);
  double largest = 0;
  for (std::size_t i = 0; i < values.size(); ++i)
    largest = std::max(largest, detail::gradient_error(values[i], gradients[i], loss));
  return largest;
}

inline double gradient_error(const Loss& loss, const Shape& shape, unsigned seed = 0) {
  std::mt19937 random(seed);
  std::vector<float> output = detail::random_values(shape.size(), random);
  std::vector<float> targets = detail::random_values(shape.size(), random);
  for (float& target : targets)
    target = loss.targets == Loss::labels ? static_cast<float>(target > 0) : 3 * target;
  std::vector<int> labels(shape.size() / shape.c);
  for (int& label : labels) label = static_cast<int>(random() % shape.c);
  std::vector<float> losses(shape.n);
  std::vector<float> written = output;
  const bool has_classes = loss.targets == Loss::classes;
  const auto sum = [&] {
    loss.cpu({shape, output.data(), has_classes ? labels.data() : nullptr,
              has_classes ? nullptr : targets.data(), losses.data(), written.data()});
    return std::accumulate(losses.begin(), losses.end(), 0.0);
  };
  sum();
  return detail::gradient_error(output, std::vector(written), sum);
}

}  // namespace gputrain::plugin
