// Decodes image files to 8-bit RGB, crops and resizes the pixels, and encodes PNG.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "nn/core/random.hpp"
#include "nn/core/window.hpp"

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

// The values of a deep image that become 0 and 255. An image is deep if it has more than 8 bits a channel.
struct Levels {
  float black = 0, white = 1;
};

// An ImageRule says how an image becomes a sample. The image is scaled until it just covers size /
// crop_fraction, and the central `size` is kept.
struct ImageRule {
  static constexpr int max_side = 4096;
  nn::Extent size{224, 224};
  double crop_fraction = 0.875;
  std::optional<Levels> levels;  // If empty, deep images span the range of their type, or 0 to 1 for floats.
  bool is_bicubic = false;       // The filter is otherwise bilinear.
  // Where the margin around the square is odd, torchvision rounds half of it to the nearest even number, and
  // transformers rounds down.
  bool rounds_offset_down = false;
  bool squashes = false;  // If true, both sides are scaled to size / crop_fraction, whatever their ratio.
};

struct DecodeOptions {
  // If `min_side` is not 0, a large JPEG may be scaled down while decoding, as long as its shorter side keeps
  // that many pixels.
  int min_side = 0;
  // If `select_crop` is set, it is given the image's size, and pixels outside the box that it returns may
  // stay undefined.
  std::function<CropBox(int width, int height)> select_crop;
  std::int64_t max_pixels = 1 << 28;  // Larger images are refused.
  bool libjpeg_only = false;          // Bypasses JpegScan. The pixels are the same, but decoding is slower.
  // If true, transparent pixels show the colour that they store. Otherwise they show the background.
  bool drops_alpha = false;
  std::optional<Levels> levels;
  // This is given the colour values of a deep image, and the levels that its type spans.
  std::function<void(std::span<const float> values, const Levels& of_type)> on_deep_values;
  bool shows_indices = false;  // If true, a pixel of a PNG with a palette becomes the grey of its index.
  std::function<void(std::vector<int> colours)> on_palette;  // This is then given that palette, as 0xRRGGBB.
};

enum class ImageFormat { jpeg, png, webp, tiff, bmp };

// Recognises a format by a file's first bytes, of which 32 suffice here and in may_be_deep.
std::optional<ImageFormat> image_format_of(std::string_view bytes);
bool may_be_deep(std::string_view bytes);
// Returns whether a file's first 32 and last 8 bytes show that it is complete. If they do not, it may be
// truncated, or may have data that a camera appended.
bool is_surely_complete(std::string_view start, std::string_view end, std::int64_t size);
// Decodes an image, or the first of an animation or a stack, and applies its EXIF orientation. Throws an
// InputError whose message is only the cause, without a file name.
Image decode_image(std::string_view bytes, const DecodeOptions& options = {});

std::string encode_png(const ImageView& pixels);
std::array<std::uint8_t, 3> colour_of_class(int label);
// Encodes a class for each pixel as a palette PNG, whose indices are the classes.
std::string encode_mask_png(int width, int height, std::span<const std::uint8_t> classes);
// Returns whether encode_mask_png made these bytes.
bool is_own_mask_png(std::string_view bytes);

// Picks a crop as torchvision's RandomResizedCrop does.
CropBox random_box(int width, int height, nn::RandomKey key);
// resize_box and crop_centre write RGB pixels to `to`, filtered as Pillow's resize does.
void resize_box(const ImageView& from, const CropBox& box, const ImageRule& rule, std::uint8_t* to);
void crop_centre(const ImageView& from, const ImageRule& rule, std::uint8_t* to);

}  // namespace gputrain
