// Decodes JPEG and PNG files to 8-bit RGB, crops and resizes the pixels, and encodes PNG.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "nn/core/random.hpp"

namespace gputrain {

// An ImageView refers to interleaved RGB pixels, stored row by row without padding.
struct ImageView {
  int width = 0, height = 0;
  const std::uint8_t* rgb = nullptr;
};

// An Image owns interleaved RGB pixels, which start uninitialised.
struct Image {
  Image(int width, int height)
      : width(width), height(height), rgb(std::make_unique_for_overwrite<std::uint8_t[]>(bytes())) {}

  std::size_t bytes() const { return std::size_t{3} * width * height; }
  std::uint8_t* at(int y, int x = 0) const { return rgb.get() + 3 * (std::size_t{1} * y * width + x); }
  ImageView pixels() const { return {width, height, rgb.get()}; }

  int width, height;
  std::unique_ptr<std::uint8_t[]> rgb;
};

struct CropBox {
  int left = 0, top = 0, width = 0, height = 0;
};

// An ImageRule describes the centre crop: the shorter side is scaled to size / crop_fraction, and the central
// square of `size` pixels is kept.
struct ImageRule {
  int size = 224;
  double crop_fraction = 0.875;
};

struct DecodeOptions {
  // If `min_side` is not 0, a large JPEG may be scaled down while decoding, as long as its shorter side keeps
  // that many pixels.
  int min_side = 0;
  // If `select_crop` is set, it is given the image's size, and pixels outside the box that it returns may
  // stay undefined.
  std::function<CropBox(int width, int height)> select_crop;
  std::int64_t max_pixels = 1 << 28;  // Larger images are refused.
};

// Returns whether the bytes start with the signature of a JPEG or PNG file.
bool is_image(std::string_view bytes);
// Returns whether the bytes end with a JPEG or PNG end marker; a file's last 8 bytes suffice. A file without
// one is truncated, or has data that a camera appended.
bool has_image_end_marker(std::string_view bytes);
// Decodes a JPEG or PNG file, applies its EXIF orientation, and drops any alpha channel. Throws an InputError
// whose message is only the cause, without a file name.
Image decode_image(std::string_view bytes, const DecodeOptions& options = {});
std::string encode_png(const ImageView& pixels);

// Picks a crop as torchvision's RandomResizedCrop does.
CropBox random_box(int width, int height, nn::RandomKey key);
// resize_box and crop_centre write a square of RGB pixels to `to`, filtered as Pillow's bilinear resize does.
void resize_box(const ImageView& from, const CropBox& box, int side, std::uint8_t* to);
void crop_centre(const ImageView& from, const ImageRule& rule, std::uint8_t* to);

}  // namespace gputrain
