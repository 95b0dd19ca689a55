// Cropping and scaling, with a triangle filter that widens as a picture shrinks.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "runtime/formats/image.hpp"

namespace gputrain {
namespace {

// Which source pixels make each output pixel, along one axis. All have as many taps, some with no weight.
struct Filter {
  // The source from `begin` on is scaled from `length` to `scaled_length`, of which `count` from `skipped` on
  // are wanted.
  Filter(int begin, int length, std::int64_t scaled_length, std::int64_t skipped, int count) {
    const double step = static_cast<double>(length) / static_cast<double>(scaled_length);
    const double reach = std::max(step, 1.0);
    taps = std::min(length, static_cast<int>(std::ceil(2 * reach)));
    for (int i = 0; i < count; ++i) {
      const double centre = (static_cast<double>(skipped + i) + 0.5) * step - 0.5;
      const int first = std::clamp(static_cast<int>(std::floor(centre - reach)) + 1, 0, length - taps);
      const auto weight = [&](int tap) { return std::max(0.0, 1 - std::abs(first + tap - centre) / reach); };
      double total = 0;
      for (int tap = 0; tap < taps; ++tap) total += weight(tap);
      for (int tap = 0; tap < taps; ++tap) weights.push_back(static_cast<float>(weight(tap) / total));
      firsts.push_back(begin + first);
    }
  }

  int taps;
  std::vector<int> firsts;
  std::vector<float> weights;
};

// A pixel and one value more, in one vector register.
using Quad = float __attribute__((vector_size(16)));

// Calls `body` with a small count as a constant, which unrolls its loops.
void with_taps(int taps, const auto& body) {
  switch (taps) {
    case 2:
      return body(std::integral_constant<int, 2>());
    case 3:
      return body(std::integral_constant<int, 3>());
    case 4:
      return body(std::integral_constant<int, 4>());
    case 5:
      return body(std::integral_constant<int, 5>());
    default:
      return body(taps);
  }
}

void blend_rows(const std::uint8_t* rows, std::size_t stride, const float* weights, auto taps,
                std::size_t values, float* __restrict to) {
  for (std::size_t i = 0; i < values; ++i) {
    float sum = static_cast<float>(rows[i]) * weights[0];
    for (int tap = 1; tap < taps; ++tap) sum += static_cast<float>(rows[tap * stride + i]) * weights[tap];
    to[i] = sum;
  }
}

// With a number of taps that is not a constant, only this order of the loops vectorises.
void blend_rows(const std::uint8_t* rows, std::size_t stride, const float* weights, int taps,
                std::size_t values, float* __restrict to) {
  std::fill_n(to, values, 0.0F);
  for (int tap = 0; tap < taps; ++tap, rows += stride) {
    const float weight = weights[tap];
    for (std::size_t i = 0; i < values; ++i) to[i] += static_cast<float>(rows[i]) * weight;
  }
}

void blend_columns(const float* row, const Filter& across, auto taps, float* to) {
  const float* weight = across.weights.data();
  const int left = across.firsts.front();
  for (const int first : across.firsts) {
    const float* from = row + std::ptrdiff_t{3} * (first - left);
    Quad sum = Quad{} + 0.5F;  // so that truncating rounds
    for (int tap = 0; tap < taps; ++tap, from += 3) {
      Quad pixel;
      std::memcpy(&pixel, from, sizeof pixel);
      sum += pixel * *weight++;
    }
    std::memcpy(to, &sum, sizeof sum);
    to += 3;
  }
}

// Down first, over whole rows, which vectorises; then across. Without FMA, all processors round alike.
#if defined(__x86_64__) && !defined(__clang__)
__attribute__((target_clones("avx2", "default"), flatten))
#endif
void resample(const Pixels& from, const Filter& across, const Filter& down, std::uint8_t* to) {
  const std::size_t stride = std::size_t{3} * from.width;
  const std::uint8_t* left = from.rgb + std::ptrdiff_t{3} * across.firsts.front();
  const std::size_t values = std::size_t{3} * (across.firsts.back() + across.taps - across.firsts.front());
  std::vector<float> blended(values + 1);
  std::vector<float> scaled(3 * across.firsts.size() + 1);
  for (std::size_t y = 0; y < down.firsts.size(); ++y) {
    with_taps(down.taps, [&](auto taps) {
      blend_rows(left + down.firsts[y] * stride, stride, &down.weights[y * taps], taps, values,
                 blended.data());
    });
    with_taps(across.taps, [&](auto taps) { blend_columns(blended.data(), across, taps, scaled.data()); });
    to = std::transform(scaled.begin(), scaled.end() - 1, to,
                        [](float value) { return static_cast<std::uint8_t>(static_cast<int>(value)); });
  }
}

}  // namespace

Box random_box(int width, int height, nn::RandomKey key) {
  constexpr double least_area = 0.08;
  constexpr double widest = 4.0 / 3;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const nn::RandomKey draws = key.at(attempt);
    const double area = 1.0 * width * height * (least_area + (1 - least_area) * draws.at(0).uniform());
    const double ratio = std::pow(widest, 2.0 * draws.at(1).uniform() - 1);
    const auto w = static_cast<int>(std::lround(std::sqrt(area * ratio)));
    const auto h = static_cast<int>(std::lround(std::sqrt(area / ratio)));
    if (w > 0 && w <= width && h > 0 && h <= height)
      return {draws.at(2).below(width - w + 1), draws.at(3).below(height - h + 1), w, h};
  }
  const int w = std::min(width, static_cast<int>(std::lround(height * widest)));
  const int h = std::min(height, static_cast<int>(std::lround(width * widest)));
  return {(width - w) / 2, (height - h) / 2, w, h};
}

void resize_box(const Pixels& from, const Box& box, int side, std::uint8_t* to) {
  resample(from, {box.left, box.width, side, 0, side}, {box.top, box.height, side, 0, side}, to);
}

void crop_centre(const Pixels& from, const ImageRule& rule, std::uint8_t* to) {
  const std::int64_t shorter = std::llround(rule.size / rule.crop_fraction);
  const auto filter = [&](int length) {
    const std::int64_t scaled = shorter * length / std::min(from.width, from.height);
    return Filter(0, length, scaled, std::llrint(static_cast<double>(scaled - rule.size) / 2), rule.size);
  };
  resample(from, filter(from.width), filter(from.height), to);
}

}  // namespace gputrain
