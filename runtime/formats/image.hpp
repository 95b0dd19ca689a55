// Pictures as 8-bit RGB: recognises their files, and encodes PNG. runtime/kinds/pictures has the decoders.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "nn/core/window.hpp"
#include "runtime/base/json.hpp"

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

  bool is_in_range() const {
    return std::min(size.h, size.w) >= 1 && std::max(size.h, size.w) <= max_side && crop_fraction >= 0.1 &&
           crop_fraction <= 1 && (!levels || levels->black < levels->white);
  }
};

// A weights file stores a rule as `resize`. Reading throws InputError if its numbers are out of range.
void to_json(Json& json, const ImageRule& rule);
void from_json(const Json& json, ImageRule& rule);

enum class ImageFormat { jpeg, png, webp, tiff, bmp };

// Recognises a format by a file's first bytes, of which 32 suffice here and in may_be_deep.
std::optional<ImageFormat> image_format_of(std::string_view bytes);
bool may_be_deep(std::string_view bytes);
// Returns whether a file's first 32 and last 8 bytes show that it is complete. If they do not, it may be
// truncated, or may have data that a camera appended.
bool is_surely_complete(std::string_view start, std::string_view end, std::int64_t size);
// Reads the orientation, from 1 to 8, out of EXIF data. Malformed data counts as upright, as it does in image
// viewers.
int parse_exif_orientation(std::string_view exif);
constexpr int upright = 1;  // The EXIF orientation that needs no rotation or flip.

std::string encode_png(const ImageView& pixels);
std::array<std::uint8_t, 3> colour_of_class(int label);
// Encodes a class for each pixel as a palette PNG, whose indices are the classes.
std::string encode_mask_png(int width, int height, std::span<const std::uint8_t> classes);
// Returns whether encode_mask_png made these bytes.
bool is_own_mask_png(std::string_view bytes);

}  // namespace gputrain
