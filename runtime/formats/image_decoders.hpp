// The decoder of each image format, and the steps that they share. They throw an InputError that has only the
// cause.
#pragma once

#include <vector>

#include "runtime/formats/image.hpp"

namespace gputrain {

Image decode_jpeg(std::string_view bytes, const DecodeOptions& options);
Image decode_png(std::string_view bytes, const DecodeOptions& options);
Image decode_webp(std::string_view bytes, const DecodeOptions& options);
Image decode_tiff(std::string_view bytes, const DecodeOptions& options);
Image decode_bmp(std::string_view bytes, const DecodeOptions& options);

void check_size(std::int64_t width, std::int64_t height, const DecodeOptions& options);

constexpr int upright = 1;  // The EXIF orientation that needs no rotation or flip.
// Reads the orientation, from 1 to 8, out of EXIF data. Malformed data counts as upright, as it does in image
// viewers.
int parse_exif_orientation(std::string_view exif);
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
