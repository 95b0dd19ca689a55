// Has the steps that all formats share: orientation, transparency and depth.
#include "runtime/kinds/pictures/decoders/decode.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <array>
#include <cstring>

namespace gputrain {

Image decode_image(std::string_view bytes, const DecodeOptions& options) {
  // The decoders are listed in the order of ImageFormat.
  constexpr std::array decoders{decode_jpeg, decode_png, decode_webp, decode_tiff, decode_bmp};
  const std::optional<ImageFormat> format = image_format_of(bytes);
  if (!format) throw InputError("it is not a JPEG, PNG, WebP, TIFF or BMP");
  return decoders.at(static_cast<std::size_t>(*format))(bytes, options);
}

void check_size(std::int64_t width, std::int64_t height, const DecodeOptions& options) {
  if (width < 1 || height < 1 || width > options.max_pixels / height)
    throw InputError(
        fmt::format("it has {}x{} pixels, and the limit is {} in all", width, height, options.max_pixels));
}

Image apply_orientation(Image stored, int orientation) {
  if (orientation == upright) return stored;
  const bool is_transposed = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image image(is_transposed ? stored.height : stored.width, is_transposed ? stored.width : stored.height);
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      const int row = is_transposed ? x : y;
      const int column = is_transposed ? y : x;
      std::memcpy(image.at(y, x),
                  stored.at(from_bottom ? stored.height - 1 - row : row,
                            from_right ? stored.width - 1 - column : column),
                  3);
    }
  }
  return image;
}

Image flatten_alpha(int width, int height, const std::uint8_t* rgba) {
  constexpr int faint = 15;  // A difference of this many levels is hardly visible.
  Image image(width, height);
  const std::size_t pixels = image.bytes() / 3;
  bool shows_on_white = false;
  bool has_white = false;
  for (const std::uint8_t* pixel = rgba; pixel < rgba + 4 * pixels && !shows_on_white; pixel += 4) {
    const int darkest = std::min({pixel[0], pixel[1], pixel[2]});
    has_white |= pixel[3] > faint && darkest >= 255 - faint;
    shows_on_white = pixel[3] * (255 - darkest) > 255 * faint;
  }
  const int background = has_white && !shows_on_white ? 0 : 255;
  for (std::size_t i = 0; i < pixels; ++i, rgba += 4) {
    for (int c = 0; c < 3; ++c)
      image.rgb[3 * i + c] = (rgba[c] * rgba[3] + background * (255 - rgba[3]) + 127) / 255;
  }
  return image;
}

Image to_eight_bits(const DeepImage& deep, const DecodeOptions& options) {
  if (options.on_deep_values) options.on_deep_values(deep.values, deep.levels_of_type);
  const Levels levels = options.levels.value_or(deep.levels_of_type);
  const double scale = 255 / (1.0 * levels.white - levels.black);
  const std::size_t pixels = deep.values.size() / deep.colours;
  std::vector<std::uint8_t> rgba(4 * pixels, 255);
  for (std::size_t i = 0; i < pixels; ++i) {
    for (int c = 0; c < 3; ++c) {
      const double level = (deep.values[i * deep.colours + c % deep.colours] - levels.black) * scale;
      // The comparison also makes NaN black, with which float images mark pixels that have no data.
      rgba[4 * i + c] = static_cast<std::uint8_t>(level > 0 ? std::min(level + 0.5, 255.0) : 0);
    }
    if (!deep.alpha.empty() && !options.drops_alpha) rgba[4 * i + 3] = deep.alpha[i];
  }
  return flatten_alpha(deep.width, deep.height, rgba.data());
}

}  // namespace gputrain
