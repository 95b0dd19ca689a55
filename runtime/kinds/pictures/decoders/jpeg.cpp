// Decodes JPEG files with libjpeg.
#include <gputrain/errors.hpp>

#include <algorithm>
#include <array>
#include <cstdio>

// libjpeg's headers must come after <cstdio>.
#include <jerror.h>
#include <jpeglib.h>

#include "runtime/kinds/pictures/decoders/decode.hpp"
#include "runtime/kinds/pictures/decoders/jpeg_scan.hpp"

namespace gputrain {
namespace {

// libjpeg allows an error handler to throw, so this needs no setjmp.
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
    read_box(image,
             decodes_crop_only ? options.select_crop(image.width, image.height)
                               : CropBox{0, 0, image.width, image.height},
             options.libjpeg_only);
    return apply_orientation(std::move(image), orientation);
  }

 private:
  [[noreturn]] static void fail(j_common_ptr jpeg) {
    std::array<char, JMSG_LENGTH_MAX> message{};
    jpeg->err->format_message(jpeg, message.data());
    throw InputError(message.data());
  }

  int find_orientation() const {
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with("Exif")) return parse_exif_orientation(data);
    }
    return upright;
  }

  // Decodes the pixels of `box` into `image`. A margin is decoded too, so that the subsampled colours at the
  // box's edge are interpolated from their true neighbours.
  void read_box(const Image& image, const CropBox& box, bool libjpeg_only) {
    constexpr int margin = 4;
    auto left = static_cast<JDIMENSION>(std::max(0, box.left - margin));
    JDIMENSION width = std::min(image.width, box.left + box.width + margin) - left;
    if (width < jpeg_.output_width) jpeg_crop_scanline(&jpeg_, &left, &width);
    const auto scale = static_cast<int>(jpeg_.scale_denom);
    const auto scan = libjpeg_only ? nullptr
                                   : install_scan(jpeg_, scale * static_cast<int>(left),
                                                  scale * static_cast<int>(left + width));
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

}  // namespace

Image decode_jpeg(std::string_view bytes, const DecodeOptions& options) try {
  return JpegReader(bytes).read(options);
} catch (const IrregularScan&) {
  DecodeOptions fallback = options;
  fallback.libjpeg_only = true;
  return JpegReader(bytes).read(fallback);
}

}  // namespace gputrain
