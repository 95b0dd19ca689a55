// The random augmentations that edit a picture's bytes while it is loaded. Each edit does what its namesake
// in torchvision does to a Pillow image.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "runtime/kinds/arrays/augment.hpp"

namespace gputrain {
namespace {

using Bytes = std::vector<std::uint8_t>;
using Histogram = std::array<std::int64_t, 256>;

// Grey or interleaved RGB pixels, row by row.
struct Picture {
  nn::Shape shape;
  std::span<std::uint8_t> bytes;
};

// Moves each byte away from base(index) by `factor`. Like Pillow, it rounds down.
template <class Base>
void blend(const Picture& picture, float factor, Base base) {
  std::uint8_t* bytes = picture.bytes.data();
  for (std::size_t i = 0, size = picture.bytes.size(); i < size; ++i) {
    const auto from = static_cast<float>(base(i));
    bytes[i] = std::clamp(static_cast<int>(from + factor * (static_cast<float>(bytes[i]) - from)), 0, 255);
  }
}

// Gives each byte the luma of its pixel, by ITU-R BT.601.
Bytes in_grey(const Picture& picture) {
  Bytes grey(picture.bytes.begin(), picture.bytes.end());
  for (std::uint8_t* rgb = grey.data(); picture.shape.c == 3 && rgb < grey.data() + grey.size(); rgb += 3)
    rgb[0] = rgb[1] = rgb[2] = (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 32768) >> 16;
  return grey;
}

// Calls `remap` with each channel's histogram. It either replaces each count by the new value of that level,
// or returns false.
template <class Remap>
void remap_levels(const Picture& picture, Remap remap) {
  for (int channel = 0; channel < picture.shape.c; ++channel) {
    Histogram table{};
    for (std::size_t i = channel; i < picture.bytes.size(); i += picture.shape.c) ++table[picture.bytes[i]];
    int lowest = 0;
    int highest = 255;
    while (table[lowest] == 0) ++lowest;
    while (table[highest] == 0) --highest;
    if (lowest == highest || !remap(table, lowest, highest)) continue;
    for (std::size_t i = channel; i < picture.bytes.size(); i += picture.shape.c)
      picture.bytes[i] = std::min<std::int64_t>(table[picture.bytes[i]], 255);
  }
}

// In the functions that take a factor, 1 changes nothing.
void adjust_brightness(const Picture& picture, float factor) {
  blend(picture, factor, [](std::size_t /*i*/) { return 0; });
}

void adjust_contrast(const Picture& picture, float factor) {
  const Bytes grey = in_grey(picture);
  const std::int64_t mean =
      (std::reduce(grey.begin(), grey.end(), std::int64_t{0}) + std::ssize(grey) / 2) / std::ssize(grey);
  blend(picture, factor, [mean](std::size_t /*i*/) { return mean; });
}

void adjust_saturation(const Picture& picture, float factor) {
  const Bytes grey = in_grey(picture);
  blend(picture, factor, [bytes = grey.data()](std::size_t i) { return bytes[i]; });
}

// The base is the picture smoothed over 3x3 pixels, of which the middle one counts five times. The border
// stays as it is.
void adjust_sharpness(const Picture& picture, float factor) {
  const std::int64_t pixel = picture.shape.c;
  const std::int64_t row = pixel * picture.shape.w;
  Bytes smooth(picture.bytes.begin(), picture.bytes.end());
  for (std::int64_t y = 1; y + 1 < picture.shape.h; ++y) {
    for (std::int64_t i = y * row + pixel; i < (y + 1) * row - pixel; ++i) {
      const auto three = [&](std::int64_t at) {
        return picture.bytes[at - pixel] + picture.bytes[at] + picture.bytes[at + pixel];
      };
      smooth[i] = (three(i - row) + three(i) + three(i + row) + 4 * picture.bytes[i] + 6) / 13;
    }
  }
  blend(picture, factor, [bytes = smooth.data()](std::size_t i) { return bytes[i]; });
}

void posterize(const Picture& picture, int bits) {
  for (std::uint8_t& byte : picture.bytes) byte &= 0xff << (8 - bits);
}

void solarize(const Picture& picture, double threshold) {
  for (std::uint8_t& byte : picture.bytes) byte = byte < threshold ? byte : 255 - byte;
}

void autocontrast(const Picture& picture) {
  remap_levels(picture, [](Histogram& table, int lowest, int highest) {
    for (int level = lowest; level <= highest; ++level)
      table[level] = 255 * (level - lowest) / (highest - lowest);
    return true;
  });
}

void equalize(const Picture& picture) {
  remap_levels(picture, [&](Histogram& table, int /*lowest*/, int highest) {
    const std::int64_t step = (picture.shape.pixels() - table[highest]) / 255;
    if (step == 0) return false;
    std::exclusive_scan(table.begin(), table.end(), table.begin(), step / 2);
    for (std::int64_t& below : table) below /= step;
    return true;
  });
}

// The pixel at (x, y) becomes the one nearest to (m0 x + m1 y + m2, m3 x + m4 y + m5), or black if that lies
// outside.
void warp(const Picture& picture, const std::array<double, 6>& m) {
  const nn::Shape& shape = picture.shape;
  const Bytes original(picture.bytes.begin(), picture.bytes.end());
  std::uint8_t* to = picture.bytes.data();
  for (int y = 0; y < shape.h; ++y) {
    for (int x = 0; x < shape.w; ++x) {
      const double from_x = m[0] * (x + 0.5) + m[1] * (y + 0.5) + m[2];
      const double from_y = m[3] * (x + 0.5) + m[4] * (y + 0.5) + m[5];
      const bool is_inside = from_x >= 0 && from_x < shape.w && from_y >= 0 && from_y < shape.h;
      const std::int64_t from =
          (static_cast<std::int64_t>(from_y) * shape.w + static_cast<std::int64_t>(from_x)) * shape.c;
      for (int c = 0; c < shape.c; ++c) *to++ = is_inside ? original[from + c] : 0;
    }
  }
}

// Turns the picture anticlockwise about its centre.
void rotate(const Picture& picture, double radians) {
  const double cosine = std::cos(radians);
  const double sine = std::sin(radians);
  const double x = picture.shape.w / 2.0;
  const double y = picture.shape.h / 2.0;
  warp(picture, {cosine, -sine, x - cosine * x + sine * y, sine, cosine, y - sine * x - cosine * y});
}

// This is torchvision's TrivialAugmentWide: one of 14 edits, at one of 31 strengths, in either direction.
void trivial_augment(const Picture& picture, nn::RandomKey key) {
  const int level = key.at(1).below(31);
  const double strength = (key.at(2).below(2) == 0 ? level : -level) / 30.0;
  const auto factor = static_cast<float>(1 + 0.99 * strength);
  const double shift = std::trunc(32 * strength);
  const double angle = strength * 0.75 * std::numbers::pi;
  switch (key.at(0).below(14)) {
    case 0:
      return warp(picture, {1, 0.99 * strength, 0, 0, 1, 0});
    case 1:
      return warp(picture, {1, 0, 0, 0.99 * strength, 1, 0});
    case 2:
      return warp(picture, {1, 0, -shift, 0, 1, 0});
    case 3:
      return warp(picture, {1, 0, 0, 0, 1, -shift});
    case 4:
      return rotate(picture, angle);
    case 5:
      return adjust_brightness(picture, factor);
    case 6:
      return adjust_saturation(picture, factor);
    case 7:
      return adjust_contrast(picture, factor);
    case 8:
      return adjust_sharpness(picture, factor);
    case 9:
      return posterize(picture, 8 - static_cast<int>(std::lrint(level / 5.0)));
    case 10:
      return solarize(picture, 8.5 * (30 - level));
    case 11:
      return autocontrast(picture);
    case 12:
      return equalize(picture);
    default:
      return;
  }
}

// Changes the brightness, the contrast and the saturation in a random order, as timm's color_jitter does.
void jitter_colours(const Picture& picture, float amount, nn::RandomKey key) {
  constexpr std::array edits{adjust_brightness, adjust_contrast, adjust_saturation};
  const int first = key.at(3).below(3);
  const int stride = 1 + key.at(4).below(2);
  for (int i = 0; i < 3; ++i)
    edits.at((first + i * stride) % 3)(picture, 1 + amount * (2 * key.at(i).uniform() - 1));
}

class AugmentedSource : public SampleSource {
 public:
  AugmentedSource(std::unique_ptr<SampleSource> source, const DataDescription& data)
      : source_(std::move(source)),
        shape_(data.layout.input),
        augment_{data.reader_state.at("color_jitter"), data.reader_state.at("trivial")} {}

  // The subkeys count down from the end, after that of the crop, since dropout layers count up from 0.
  void load_input(std::size_t sample, std::optional<nn::RandomKey> key, std::byte* to) const override {
    source_->load_input(sample, key, to);
    const Picture picture{shape_,
                          {reinterpret_cast<std::uint8_t*>(to), static_cast<std::size_t>(shape_.size())}};
    if (key && augment_.trivial) trivial_augment(picture, key->at(~1U));
    if (key && augment_.color_jitter > 0) jitter_colours(picture, augment_.color_jitter, key->at(~2U));
  }
  void load_target(std::size_t sample, std::optional<nn::RandomKey> key, std::byte* to) const override {
    source_->load_target(sample, key, to);
  }

 private:
  std::unique_ptr<SampleSource> source_;
  nn::Shape shape_;
  PixelAugmentation augment_;
};

}  // namespace

std::unique_ptr<SampleSource> open_augmented(const DataDescription& data, const SharedMemory& memory,
                                             decltype(DataKind::open) open) {
  auto source = data.storage == DataDescription::samples ? std::make_unique<StoredSource>(data, memory)
                                                         : open(data, memory);
  return data.edits_samples ? std::make_unique<AugmentedSource>(std::move(source), data) : std::move(source);
}

}  // namespace gputrain
