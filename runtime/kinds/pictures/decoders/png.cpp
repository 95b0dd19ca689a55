// Decodes PNG files with libpng.
#include <gputrain/errors.hpp>
#include <png.h>

#include <algorithm>
#include <utility>

#include "runtime/kinds/pictures/decoders/decode.hpp"

namespace gputrain {
namespace {

// libpng allows an error handler to throw, so this needs no setjmp.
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
    width_ = static_cast<int>(png_get_image_width(png_, info_));
    height_ = static_cast<int>(png_get_image_height(png_, info_));
    if (options.shows_indices) replace_palette_by_indices(options.palette);
    png_set_expand(png_);
    if (options.drops_alpha) png_set_strip_alpha(png_);
    const bool is_deep = png_get_bit_depth(png_, info_) == 16;
    if (!is_deep) png_set_gray_to_rgb(png_);
    passes_ = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    Image image = is_deep ? to_eight_bits(read_deep(), options) : read_eight_bits();
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &size, &exif);
    return apply_orientation(std::move(image),
                             parse_exif_orientation({reinterpret_cast<const char*>(exif), size}));
  }

 private:
  // A palette of only black and white is kept, since programs that shrink files put those in either order.
  void replace_palette_by_indices(std::vector<int>* colours) {
    png_colorp stored = nullptr;
    int count = 0;
    if (png_get_color_type(png_, info_) != PNG_COLOR_TYPE_PALETTE ||
        png_get_PLTE(png_, info_, &stored, &count) == 0)
      return;
    std::vector<png_color> palette(stored, stored + count);
    const auto brightness = [](const png_color& colour) { return colour.red + colour.green + colour.blue; };
    const auto whites = std::ranges::count(palette, 3 * 255, brightness);
    if (whites == 1 && whites + std::ranges::count(palette, 0, brightness) == count) return;
    for (png_byte index = 0; png_color & colour : palette) {
      if (colours != nullptr) colours->push_back(colour.red << 16 | colour.green << 8 | colour.blue);
      colour = {index, index, index};
      ++index;
    }
    png_set_PLTE(png_, info_, palette.data(), count);
  }

  void read_rows(std::uint8_t* to) {
    const std::size_t row_bytes = png_get_rowbytes(png_, info_);
    for (int row = 0; row < passes_ * height_; ++row)
      png_read_row(png_, to + row % height_ * row_bytes, nullptr);
  }

  std::vector<std::uint8_t> read_bytes() {
    std::vector<std::uint8_t> bytes(png_get_rowbytes(png_, info_) * height_);
    read_rows(bytes.data());
    return bytes;
  }

  Image read_eight_bits() {
    if (png_get_channels(png_, info_) == 4) return flatten_alpha(width_, height_, read_bytes().data());
    Image image(width_, height_);
    read_rows(image.at(0));
    return image;
  }

  DeepImage read_deep() {
    const std::size_t channels = png_get_channels(png_, info_);
    DeepImage deep{width_, height_, channels < 3 ? 1 : 3, {0, 65535}};
    const std::vector<std::uint8_t> bytes = read_bytes();  // Each value has its high byte first.
    for (std::size_t i = 0; i < bytes.size() / 2; ++i) {
      const bool is_alpha = std::cmp_equal(i % channels, deep.colours);
      is_alpha ? deep.alpha.push_back(bytes[2 * i])
               : deep.values.push_back(static_cast<float>(bytes[2 * i] << 8 | bytes[2 * i + 1]));
    }
    return deep;
  }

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
  int width_ = 0, height_ = 0, passes_ = 1;
  png_structp png_ = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, nullptr,
      [](png_structp /*png*/, const char* message) { throw InputError(message); },
      [](png_structp /*png*/, const char* /*warning*/) {});
  png_infop info_ = png_create_info_struct(png_);
};

}  // namespace

Image decode_png(std::string_view bytes, const DecodeOptions& options) {
  return PngReader(bytes).read(options);
}

}  // namespace gputrain
