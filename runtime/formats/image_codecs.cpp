// Decodes JPEG and PNG files with libjpeg and libpng, and applies their EXIF orientation.
#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <vector>

// libjpeg's headers must come after <cstdio>.
#include <jerror.h>
#include <jpeglib.h>
#include <png.h>

#include "runtime/formats/image.hpp"

namespace gputrain {
namespace {

constexpr std::string_view jpeg_magic = "\xff\xd8\xff";
constexpr std::string_view png_magic = "\x89PNG";
constexpr int upright = 1;  // The EXIF orientation that needs no rotation or flip.

void check_size(std::int64_t width, std::int64_t height, const DecodeOptions& options) {
  if (width * height > options.max_pixels)
    throw InputError(
        fmt::format("it has {}x{} pixels, and the limit is {} in all", width, height, options.max_pixels));
}

// Reads the orientation, from 1 to 8, out of EXIF data, which is a TIFF header and a directory of tags.
// Malformed data counts as upright, as it does in image viewers.
int parse_exif_orientation(std::string_view tiff) {
  const auto number = [&](std::size_t at, std::size_t bytes) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < bytes && at + bytes <= tiff.size(); ++i)
      value = value << 8 | static_cast<std::uint8_t>(tiff[at + (tiff.starts_with("MM") ? i : bytes - 1 - i)]);
    return value;
  };
  constexpr std::size_t orientation_tag = 0x112;
  constexpr std::size_t entry_size = 12;
  const std::size_t directory = number(4, 4);
  for (std::size_t i = 0; i < number(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + i * entry_size;
    const std::size_t value = number(entry + 8, 2);
    if (number(entry, 2) == orientation_tag && value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return upright;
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

// libjpeg and libpng both allow an error handler to throw, so neither reader needs setjmp.
class JpegReader {
 public:
  explicit JpegReader(std::string_view bytes) {
    jpeg_.err = jpeg_std_error(&errors_);
    errors_.error_exit = fail;
    // The two warnings about truncation are made errors, because libjpeg would fill the rest of the image
    // with grey. Its other warnings leave a usable image.
    errors_.emit_message = [](j_common_ptr jpeg, int /*level*/) {
      if (jpeg->err->msg_code == JWRN_JPEG_EOF || jpeg->err->msg_code == JWRN_HIT_MARKER) fail(jpeg);
    };
    jpeg_create_decompress(&jpeg_);
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xffff);
  }

  JpegReader(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

  Image read(const DecodeOptions& options) {
    jpeg_read_header(&jpeg_, TRUE);
    check_size(jpeg_.image_width, jpeg_.image_height, options);
    const int orientation = find_orientation();
    const auto shorter = static_cast<int>(std::min(jpeg_.image_width, jpeg_.image_height));
    for (int divisor = 2; options.min_side > 0 && divisor <= 8 && shorter / divisor >= options.min_side;
         divisor *= 2)
      jpeg_.scale_denom = divisor;
    jpeg_.out_color_space = jpeg_.num_components == 4 ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&jpeg_);
    Image image(static_cast<int>(jpeg_.output_width), static_cast<int>(jpeg_.output_height));
    // Only unscaled, upright, non-progressive JPEGs are decoded in part, because skipping rows is reliable
    // only in those. Most photos are of that kind.
    const bool decodes_crop_only = options.select_crop && orientation == upright &&
                                   jpeg_.progressive_mode == FALSE && jpeg_.scale_denom == 1;
    read_box(image, decodes_crop_only ? options.select_crop(image.width, image.height)
                                      : CropBox{0, 0, image.width, image.height});
    return apply_orientation(std::move(image), orientation);
  }

 private:
  [[noreturn]] static void fail(j_common_ptr jpeg) {
    std::array<char, JMSG_LENGTH_MAX> message{};
    jpeg->err->format_message(jpeg, message.data());
    throw InputError(message.data());
  }

  int find_orientation() const {
    constexpr std::string_view exif_prefix("Exif\0\0", 6);
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with(exif_prefix)) return parse_exif_orientation(data.substr(exif_prefix.size()));
    }
    return upright;
  }

  // Decodes the pixels of `box` into `image`. A margin is decoded too, so that the subsampled colours at the
  // box's edge are interpolated from their true neighbours.
  void read_box(const Image& image, const CropBox& box) {
    constexpr int margin = 4;
    auto left = static_cast<JDIMENSION>(std::max(0, box.left - margin));
    JDIMENSION width = std::min(image.width, box.left + box.width + margin) - left;
    if (width < jpeg_.output_width) jpeg_crop_scanline(&jpeg_, &left, &width);
    if (box.top > margin) jpeg_skip_scanlines(&jpeg_, box.top - margin);
    std::vector<std::uint8_t> cmyk(jpeg_.out_color_space == JCS_CMYK ? std::size_t{4} * width : 0);
    while (static_cast<int>(jpeg_.output_scanline) < box.top + box.height) {
      std::uint8_t* rgb = image.at(static_cast<int>(jpeg_.output_scanline), static_cast<int>(left));
      JSAMPROW row = cmyk.empty() ? rgb : cmyk.data();
      jpeg_read_scanlines(&jpeg_, &row, 1);
      // CMYK is converted on the assumption that it is stored inverted, as Adobe's programs and all others
      // do.
      for (std::size_t i = 0; i < cmyk.size() / 4 * 3; ++i)
        rgb[i] = (cmyk[i / 3 * 4 + i % 3] * cmyk[i / 3 * 4 + 3] + 127) / 255;
    }
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
};

class PngReader {
 public:
  explicit PngReader(std::string_view bytes) : rest_(bytes) {
    png_set_read_fn(png_, &rest_, [](png_structp png, png_bytep to, std::size_t count) {
      auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
      if (rest.size() < count) throw InputError("it is truncated");
      rest.remove_prefix(rest.copy(reinterpret_cast<char*>(to), count));
    });
  }

  PngReader(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Image read(const DecodeOptions& options) {
    check_chunks_fit();
    png_read_info(png_, info_);
    check_size(png_get_image_width(png_, info_), png_get_image_height(png_, info_), options);
    Image image(static_cast<int>(png_get_image_width(png_, info_)),
                static_cast<int>(png_get_image_height(png_, info_)));
    png_set_expand(png_);
    png_set_scale_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    for (int row = 0; row < passes * image.height; ++row)
      png_read_row(png_, image.at(row % image.height), nullptr);
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &size, &exif);
    return apply_orientation(std::move(image),
                             parse_exif_orientation({reinterpret_cast<const char*>(exif), size}));
  }

 private:
  // Refuses a chunk that runs past the end of the file, because libpng would allocate whatever length the
  // chunk claims.
  void check_chunks_fit() const {
    constexpr std::size_t framing = 12;  // The bytes of a chunk's length, type and CRC.
    for (std::size_t at = 8; at + framing <= rest_.size() && rest_.substr(at + 4, 4) != "IEND";) {
      at += framing + png_get_uint_32(reinterpret_cast<png_const_bytep>(&rest_[at]));
      if (at > rest_.size()) throw InputError("it is truncated");
    }
  }

  std::string_view rest_;
  png_structp png_ = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, nullptr,
      [](png_structp /*png*/, const char* message) { throw InputError(message); },
      [](png_structp /*png*/, const char* /*warning*/) {});
  png_infop info_ = png_create_info_struct(png_);
};

}  // namespace

bool is_image(std::string_view bytes) {
  return bytes.starts_with(jpeg_magic) || bytes.starts_with(png_magic);
}

bool has_image_end_marker(std::string_view bytes) {
  return bytes.ends_with("\xff\xd9") || bytes.ends_with("IEND\xae\x42\x60\x82");
}

Image decode_image(std::string_view bytes, const DecodeOptions& options) {
  if (!is_image(bytes)) throw InputError("it is neither a JPEG nor a PNG");
  if (bytes.starts_with(png_magic)) return PngReader(bytes).read(options);
  return JpegReader(bytes).read(options);
}

std::string encode_png(const ImageView& pixels) {
  png_image png{.version = PNG_IMAGE_VERSION,
                .width = static_cast<png_uint_32>(pixels.width),
                .height = static_cast<png_uint_32>(pixels.height),
                .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&png, bytes.data(), &size, 0, pixels.rgb, 0, nullptr) == 0)
    throw RunError(png.message);
  bytes.resize(size);
  return bytes;
}

}  // namespace gputrain
