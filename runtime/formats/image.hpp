// Pictures as RGB bytes: reading JPEG and PNG, and cropping and scaling them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "nn/core/random.hpp"

namespace gputrain {

struct Pixels {
  int width = 0, height = 0;
  const std::uint8_t* rgb = nullptr;
};

struct Image {
  Image(int width, int height)
      : width(width), height(height), rgb(std::make_unique_for_overwrite<std::uint8_t[]>(bytes())) {}

  std::size_t bytes() const { return std::size_t{3} * width * height; }
  std::uint8_t* at(int y, int x = 0) const { return rgb.get() + 3 * (std::size_t{1} * y * width + x); }
  Pixels pixels() const { return {width, height, rgb.get()}; }

  int width, height;
  std::unique_ptr<std::uint8_t[]> rgb;
};

struct Box {
  int left = 0, top = 0, width = 0, height = 0;
};

// The shorter side is scaled to size / crop_fraction, and the centre is cropped.
struct ImageRule {
  int size = 224;
  double crop_fraction = 0.875;
};

struct Decoding {
  int least_side = 0;                                // if not 0, a large JPEG may be shrunk as far as this
  std::function<Box(int width, int height)> wanted;  // if set, pixels outside it may stay undefined
  std::int64_t max_pixels = 1 << 28;
  bool libjpeg_only = false;  // slower, for the same pixels
};

// By a file's first bytes, whatever its name.
bool is_image(std::string_view bytes);
// By its last 8 bytes. One that does not is cut short, or a camera has appended something to it.
bool ends_as_image(std::string_view bytes);
// Upright, and without its alpha. Throws InputError with the bare cause.
Image decode_image(std::string_view bytes, const Decoding& decoding = {});
std::string encode_png(const Pixels& pixels);

// As torchvision's RandomResizedCrop picks one.
Box random_box(int width, int height, nn::RandomKey key);
// Both write a square of RGB, filtered as Pillow's bilinear resize does.
void resize_box(const Pixels& from, const Box& box, int side, std::uint8_t* to);
void crop_centre(const Pixels& from, const ImageRule& rule, std::uint8_t* to);

}  // namespace gputrain
