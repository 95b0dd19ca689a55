// Crops and resizes RGB images with a bilinear or bicubic filter, which widens as the image shrinks so that
// it antialiases.
#include "runtime/kinds/pictures/image_resize.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

namespace gputrain {
namespace {

double triangle(double distance) { return std::max(0.0, 1 - distance); }

// This is Keys' cubic with a = -0.5.
double cubic(double distance) {
  if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
  return distance < 2 ? ((-0.5 * distance + 2.5) * distance - 4) * distance + 2 : 0;
}

// A Filter says, for one axis, which source pixels (taps) are blended into each output pixel. Every output
// pixel has the same number of taps, of which some may have a weight of 0.
struct Filter {
  // The `length` source pixels from `begin` on are scaled to `scaled_length` pixels. The filter produces
  // `count` of those, leaving out the first `skipped`.
  Filter(int begin, int length, std::int64_t scaled_length, std::int64_t skipped, int count,
         bool is_bicubic) {
    const double step = static_cast<double>(length) / static_cast<double>(scaled_length);
    const double spacing = std::max(step, 1.0);
    const double radius = is_bicubic ? 2 * spacing : spacing;
    taps = std::min(length, static_cast<int>(std::ceil(2 * radius)));
    for (int i = 0; i < count; ++i) {
      const double centre = (static_cast<double>(skipped + i) + 0.5) * step - 0.5;
      const int first = std::clamp(static_cast<int>(std::floor(centre - radius)) + 1, 0, length - taps);
      const auto weight = [&](int tap) {
        return (is_bicubic ? cubic : triangle)(std::abs(first + tap - centre) / spacing);
      };
      double total = 0;
      for (int tap = 0; tap < taps; ++tap) total += weight(tap);
      for (int tap = 0; tap < taps; ++tap) weights.push_back(static_cast<float>(weight(tap) / total));
      first_taps.push_back(begin + first);
    }
  }

  int taps;
  std::vector<int> first_taps;  // The first source pixel of each output pixel.
  std::vector<float> weights;   // `taps` weights for each output pixel.
};

// A Float4 holds an RGB pixel and one unused value in a vector register. Buffers that are accessed through it
// need one spare element at their end.
using Float4 = float __attribute__((vector_size(16)));

// Calls `body` with the number of taps, as a compile-time constant if it is small, so that the loops over
// taps unroll.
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

// Writes the weighted sum of `taps` consecutive source rows, of `values` bytes each.
void blend_rows(const std::uint8_t* rows, std::size_t stride, const float* weights, auto taps,
                std::size_t values, float* __restrict to) {
  for (std::size_t i = 0; i < values; ++i) {
    float sum = static_cast<float>(rows[i]) * weights[0];
    for (int tap = 1; tap < taps; ++tap) sum += static_cast<float>(rows[tap * stride + i]) * weights[tap];
    to[i] = sum;
  }
}

// If the number of taps is not a constant, the loops vectorise only in this order.
void blend_rows(const std::uint8_t* rows, std::size_t stride, const float* weights, int taps,
                std::size_t values, float* __restrict to) {
  std::fill_n(to, values, 0.0F);
  for (int tap = 0; tap < taps; ++tap, rows += stride) {
    const float weight = weights[tap];
    for (std::size_t i = 0; i < values; ++i) to[i] += static_cast<float>(rows[i]) * weight;
  }
}

// Resamples one row horizontally.
void blend_columns(const float* row, const Filter& horizontal, auto taps, float* to) {
  const float* weight = horizontal.weights.data();
  const int left = horizontal.first_taps.front();
  for (const int first : horizontal.first_taps) {
    const float* from = row + std::ptrdiff_t{3} * (first - left);
    Float4 sum = Float4{} + 0.5F;  // Adding 0.5 makes the later truncation round to nearest.
    for (int tap = 0; tap < taps; ++tap, from += 3) {
      Float4 pixel;
      std::memcpy(&pixel, from, sizeof pixel);
      sum += pixel * *weight++;
    }
    std::memcpy(to, &sum, sizeof sum);
    to += 3;
  }
}

// Resamples vertically first, over whole rows, which vectorises well, and then horizontally. The AVX2 clone
// does not use FMA, so all processors give the same pixels.
#if defined(__x86_64__) && !defined(__clang__)
__attribute__((target_clones("avx2", "default"), flatten))
#endif
void resample(const ImageView& from, const Filter& horizontal, const Filter& vertical, std::uint8_t* to) {
  const std::size_t stride = std::size_t{3} * from.width;
  const std::uint8_t* left = from.rgb + std::ptrdiff_t{3} * horizontal.first_taps.front();
  const std::size_t values =
      std::size_t{3} * (horizontal.first_taps.back() + horizontal.taps - horizontal.first_taps.front());
  std::vector<float> blended(values + 1);
  std::vector<float> scaled(3 * horizontal.first_taps.size() + 1);
  for (std::size_t y = 0; y < vertical.first_taps.size(); ++y) {
    with_taps(vertical.taps, [&](auto taps) {
      blend_rows(left + vertical.first_taps[y] * stride, stride, &vertical.weights[y * taps], taps, values,
                 blended.data());
    });
    with_taps(horizontal.taps,
              [&](auto taps) { blend_columns(blended.data(), horizontal, taps, scaled.data()); });
    to = std::transform(scaled.begin(), scaled.end() - 1, to, [](float value) {
      return static_cast<std::uint8_t>(std::clamp(static_cast<int>(value), 0, 255));
    });
  }
}

}  // namespace

CropBox random_box(int width, int height, nn::RandomKey key) {
  constexpr double min_area = 0.08;
  constexpr double max_aspect_ratio = 4.0 / 3;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const nn::RandomKey draws = key.at(attempt);
    const double area = 1.0 * width * height * (min_area + (1 - min_area) * draws.at(0).uniform());
    const double ratio = std::pow(max_aspect_ratio, 2.0 * draws.at(1).uniform() - 1);
    const auto w = static_cast<int>(std::lround(std::sqrt(area * ratio)));
    const auto h = static_cast<int>(std::lround(std::sqrt(area / ratio)));
    if (w > 0 && w <= width && h > 0 && h <= height)
      return {draws.at(2).below(width - w + 1), draws.at(3).below(height - h + 1), w, h};
  }
  // If no attempt fits, the crop is the largest central box within the allowed aspect ratios.
  const int w = std::min(width, static_cast<int>(std::lround(height * max_aspect_ratio)));
  const int h = std::min(height, static_cast<int>(std::lround(width * max_aspect_ratio)));
  return {(width - w) / 2, (height - h) / 2, w, h};
}

void resize_box(const ImageView& from, const CropBox& box, const ImageRule& rule, std::uint8_t* to) {
  const auto filter = [&](int begin, int length, int kept) {
    return Filter(begin, length, kept, 0, kept, rule.is_bicubic);
  };
  resample(from, filter(box.left, box.width, rule.size.w), filter(box.top, box.height, rule.size.h), to);
}

void crop_centre(const ImageView& from, const ImageRule& rule, std::uint8_t* to) {
  const nn::Extent& size = rule.size;
  // One side is scaled to just the length needed, and the other in proportion, rounded down.
  const bool fits_width = std::int64_t{from.width} * size.h <= std::int64_t{from.height} * size.w;
  const std::int64_t needed = std::llround((fits_width ? size.w : size.h) / rule.crop_fraction);
  const auto filter = [&](int length, int kept) {
    const std::int64_t scaled =
        rule.squashes
            ? std::llround(kept / rule.crop_fraction)
            : std::max<std::int64_t>(kept, needed * length / (fits_width ? from.width : from.height));
    const std::int64_t offset =
        rule.rounds_offset_down ? (scaled - kept) / 2 : std::llrint(static_cast<double>(scaled - kept) / 2);
    return Filter(0, length, scaled, offset, kept, rule.is_bicubic);
  };
  resample(from, filter(from.width, size.w), filter(from.height, size.h), to);
}

}  // namespace gputrain
