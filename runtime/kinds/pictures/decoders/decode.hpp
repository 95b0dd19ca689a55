// Decodes image files to 8-bit RGB.
#pragma once

#include <functional>
#include <vector>

#include "runtime/formats/image.hpp"

namespace gputrain {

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
  std::vector<int>* palette = nullptr;  // That palette is then appended to this, as 0xRRGGBB.
};

// Decodes an image, or the first of an animation or a stack, and applies its EXIF orientation. Throws an
// InputError whose message is only the cause, without a file name.
Image decode_image(std::string_view bytes, const DecodeOptions& options = {});

// The rest is the decoder of each format, and the steps that they share. Their errors are like those above.
Image decode_jpeg(std::string_view bytes, const DecodeOptions& options);
Image decode_png(std::string_view bytes, const DecodeOptions& options);
Image decode_webp(std::string_view bytes, const DecodeOptions& options);
Image decode_tiff(std::string_view bytes, const DecodeOptions& options);
Image decode_bmp(std::string_view bytes, const DecodeOptions& options);

void check_size(std::int64_t width, std::int64_t height, const DecodeOptions& options);

Image apply_orientation(Image stored, int orientation);

// Lays RGBA pixels on a white background. A drawing that is itself all white gets a black one.
Image flatten_alpha(int width, int height, const std::uint8_t* rgba);

// The pixels of a deep image, row by row.
struct DeepImage {
  int width = 0, height = 0;
  int colours = 1;  // 1 for grey, and 3 for RGB.
  Levels levels_of_type;
  std::vector<float> values;
  std::vector<std::uint8_t> alpha;  // Empty if the image is opaque.
};

Image to_eight_bits(const DeepImage& deep, const DecodeOptions& options);

}  // namespace gputrain
