// Decodes and encodes PNG files with libpng.
#include <gputrain/errors.hpp>
#include <png.h>

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/formats/image_decoders.hpp"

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
    if (options.shows_indices) replace_palette_by_indices(options);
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
  void replace_palette_by_indices(const DecodeOptions& options) {
    png_colorp stored = nullptr;
    int count = 0;
    if (png_get_color_type(png_, info_) != PNG_COLOR_TYPE_PALETTE ||
        png_get_PLTE(png_, info_, &stored, &count) == 0)
      return;
    std::vector<png_color> palette(stored, stored + count);
    const auto brightness = [](const png_color& colour) { return colour.red + colour.green + colour.blue; };
    const auto whites = std::ranges::count(palette, 3 * 255, brightness);
    if (whites == 1 && whites + std::ranges::count(palette, 0, brightness) == count) return;
    std::vector<int> colours;
    for (png_byte index = 0; png_color & colour : palette) {
      colours.push_back(colour.red << 16 | colour.green << 8 | colour.blue);
      colour = {index, index, index};
      ++index;
    }
    if (options.on_palette) options.on_palette(std::move(colours));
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

std::string write_png(png_image png, const void* pixels, const void* palette = nullptr) {
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&png, bytes.data(), &size, 0, pixels, 0, palette) == 0)
    throw RunError(png.message);
  bytes.resize(size);
  return bytes;
}

png_image describe_png(int width, int height, png_uint_32 format) {
  return {.version = PNG_IMAGE_VERSION,
          .width = static_cast<png_uint_32>(width),
          .height = static_cast<png_uint_32>(height),
          .format = format};
}

}  // namespace

Image decode_png(std::string_view bytes, const DecodeOptions& options) {
  return PngReader(bytes).read(options);
}

std::string encode_png(const ImageView& pixels) {
  return write_png(describe_png(pixels.width, pixels.height, PNG_FORMAT_RGB), pixels.rgb);
}

// The colours are those of Pascal VOC, which deals a class's bits out to the top bits of the channels.
std::array<std::uint8_t, 3> colour_of_class(int label) {
  std::array<std::uint8_t, 3> colour{};
  for (int bit = 0; bit < 8; ++bit) colour[bit % 3] |= (label >> bit & 1) << (7 - bit / 3);
  return colour;
}

// A text chunk that names gputrain as the software, with its length and CRC, and then the chunk that ends a
// PNG.
constexpr std::string_view mask_ending(
    "\0\0\0\x11tEXtSoftware\0gputrain\xdf\x55\x2a\x12\0\0\0\0IEND\xae\x42\x60\x82", 41);

bool is_own_mask_png(std::string_view bytes) { return bytes.ends_with(mask_ending); }

std::string encode_mask_png(int width, int height, std::span<const std::uint8_t> classes) {
  std::array<std::array<std::uint8_t, 3>, 256> palette{};
  for (int label = 0; label < std::ssize(palette); ++label) palette[label] = colour_of_class(label);
  png_image png = describe_png(width, height, PNG_FORMAT_RGB_COLORMAP);
  png.colormap_entries = palette.size();
  constexpr std::size_t end_chunk_bytes = 12;
  std::string bytes = write_png(png, classes.data(), palette.data());
  return bytes.replace(bytes.size() - end_chunk_bytes, end_chunk_bytes, mask_ending);
}

}  // namespace gputrain
