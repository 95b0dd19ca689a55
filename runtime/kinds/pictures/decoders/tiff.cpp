// Decodes TIFF files with libtiff.
#include <fmt/format.h>
#include <gputrain/errors.hpp>
#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdarg>

#include "runtime/formats/array.hpp"
#include "runtime/kinds/pictures/decoders/decode.hpp"

namespace gputrain {
namespace {

class TiffReader {
 public:
  explicit TiffReader(std::string_view bytes) : bytes_(bytes) {
    // The handlers belong to this file alone, so that a host program's use of libtiff is not affected.
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                               TIFFOpenOptionsFree);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), record_error, &error_);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), record_error, nullptr);
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), max_block_bytes);
    const auto close = [](thandle_t /*self*/) { return 0; };
    const auto size = [](thandle_t self) -> toff_t { return static_cast<TiffReader*>(self)->bytes_.size(); };
    tiff_.reset(TIFFClientOpenExt("TIFF", "r", this, read_bytes, read_bytes, seek, close, size, nullptr,
                                  nullptr, options.get()));
    if (!tiff_) fail();
  }

  TiffReader(const TiffReader&) = delete;

  Image read(const DecodeOptions& options) {
    check_size(width(), height(), options);
    check_no_other_bands();
    const int orientation = field<std::uint16_t>(TIFFTAG_ORIENTATION);
    const bool is_deep = field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE) > 8;
    return apply_orientation(is_deep ? to_eight_bits(read_deep(), options) : read_eight_bits(orientation),
                             orientation);
  }

 private:
  static constexpr tmsize_t max_block_bytes = 1 << 30;

  static int record_error(TIFF* /*tiff*/, void* error, const char* /*module*/, const char* format,
                          va_list values) {
    std::array<char, 256> text{};
    std::vsnprintf(text.data(), text.size(), format, values);
    if (error != nullptr) *static_cast<std::string*>(error) = text.data();
    return 1;
  }

  static tmsize_t read_bytes(thandle_t handle, void* to, tmsize_t count) {
    auto& self = *static_cast<TiffReader*>(handle);
    const std::size_t copied =
        self.bytes_.copy(static_cast<char*>(to), count, std::min(self.position_, self.bytes_.size()));
    self.position_ += copied;
    return static_cast<tmsize_t>(copied);
  }

  static toff_t seek(thandle_t handle, toff_t offset, int from) {
    auto& self = *static_cast<TiffReader*>(handle);
    return self.position_ = offset + (from == SEEK_CUR   ? self.position_
                                      : from == SEEK_END ? self.bytes_.size()
                                                         : 0);
  }

  [[noreturn]] void fail() const { throw InputError("it is a damaged or unusual TIFF: " + error_); }

  template <class T>
  T field(std::uint32_t tag) const {
    T value{};
    TIFFGetFieldDefaulted(tiff_.get(), tag, &value);
    return value;
  }
  std::int64_t width() const { return field<std::uint32_t>(TIFFTAG_IMAGEWIDTH); }
  std::int64_t height() const { return field<std::uint32_t>(TIFFTAG_IMAGELENGTH); }

  // Returns the kind of each channel that follows the colours, such as alpha.
  std::span<const std::uint16_t> extra_channels() const {
    std::uint16_t count = 0;
    std::uint16_t* kinds = nullptr;
    TIFFGetFieldDefaulted(tiff_.get(), TIFFTAG_EXTRASAMPLES, &count, &kinds);
    return {kinds, count};
  }
  bool has_alpha() const {
    return !extra_channels().empty() && extra_channels().front() != EXTRASAMPLE_UNSPECIFIED;
  }

  // libtiff can flip but not rotate, so the pixels are requested as they are stored.
  Image read_eight_bits(int orientation) {
    const bool is_opaque = !has_alpha();
    const bool is_premultiplied = !is_opaque && extra_channels().front() == EXTRASAMPLE_ASSOCALPHA;
    if (!is_opaque) {  // libtiff leaves the colours as they are if it takes them for premultiplied.
      std::vector<std::uint16_t> kinds(extra_channels().size(), EXTRASAMPLE_ASSOCALPHA);
      TIFFSetField(tiff_.get(), TIFFTAG_EXTRASAMPLES, kinds.size(), kinds.data());
    }
    std::vector<std::uint32_t> pixels(width() * height());
    if (TIFFReadRGBAImageOriented(tiff_.get(), width(), height(), pixels.data(), orientation, 1) == 0) fail();
    auto* rgba = reinterpret_cast<std::uint8_t*>(pixels.data());
    for (std::uint8_t* pixel = rgba; pixel < rgba + 4 * pixels.size(); pixel += 4) {
      if (is_opaque) pixel[3] = 255;
      for (int c = 0; c < 3 && is_premultiplied && pixel[3] > 0; ++c)
        pixel[c] = std::min(255, pixel[c] * 255 / pixel[3]);
    }
    return flatten_alpha(static_cast<int>(width()), static_cast<int>(height()), rgba);
  }

  ElementType deep_type() const {
    const int bits = field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE);
    const int format = field<std::uint16_t>(TIFFTAG_SAMPLEFORMAT);
    if ((bits != 16 && bits != 32 && bits != 64) || format > SAMPLEFORMAT_IEEEFP)
      throw InputError(
          fmt::format("it is a TIFF with {} bits a value, and only 1 to 8, 16, 32 and 64 are read", bits));
    return {format == SAMPLEFORMAT_IEEEFP ? ElementType::floating
            : format == SAMPLEFORMAT_INT  ? ElementType::signed_integer
                                          : ElementType::unsigned_integer,
            bits / 8};
  }

  // Calls visit(pixel, channel, bytes) for each value. The file holds them in strips or tiles, with the
  // channels either interleaved or in planes of their own.
  void for_each_value(int channels, int value_bytes, const auto& visit) {
    TIFF* tiff = tiff_.get();
    const bool is_tiled = TIFFIsTiled(tiff) != 0;
    const std::int64_t block_width = is_tiled ? field<std::uint32_t>(TIFFTAG_TILEWIDTH) : width();
    const std::int64_t block_height =
        field<std::uint32_t>(is_tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP);
    const int interleaved =
        field<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ? 1 : channels;
    const tmsize_t block_bytes = is_tiled ? TIFFTileSize(tiff) : TIFFStripSize(tiff);
    if (block_bytes <= 0 || block_bytes > max_block_bytes) fail();
    const auto block = std::make_unique_for_overwrite<std::uint8_t[]>(block_bytes);
    const auto read_block = is_tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
    std::uint32_t number = 0;
    for (int plane = 0; plane < channels; plane += interleaved) {
      for (std::int64_t top = 0; top < height(); top += block_height) {
        for (std::int64_t left = 0, image_width = width(); left < image_width; left += block_width) {
          const std::int64_t values = std::min(block_height, height() - top) * block_width * interleaved;
          if (read_block(tiff, number++, block.get(), block_bytes) < values * value_bytes) fail();
          for (std::int64_t i = 0; i < values; ++i) {
            const std::int64_t x = left + i / interleaved % block_width;
            const std::int64_t y = top + i / interleaved / block_width;
            if (x < image_width) visit(y * image_width + x, plane + i % interleaved, &block[i * value_bytes]);
          }
        }
      }
    }
  }

  DeepImage read_deep() {
    const ElementType type = deep_type();
    const int photometric = field<std::uint16_t>(TIFFTAG_PHOTOMETRIC);
    const int channels = field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    const float largest =
        type.kind == ElementType::floating
            ? 1
            : std::ldexp(1.0F, 8 * type.bytes - (type.kind == ElementType::signed_integer ? 1 : 0)) - 1;
    DeepImage deep{static_cast<int>(width()),
                   static_cast<int>(height()),
                   photometric == PHOTOMETRIC_RGB ? 3 : 1,
                   {0, largest}};
    if (photometric > PHOTOMETRIC_RGB || channels < deep.colours)
      throw InputError("it is a deep TIFF that is neither grey nor RGB");
    deep.values.resize(width() * height() * deep.colours);
    if (has_alpha()) deep.alpha.resize(width() * height());
    for_each_value(channels, type.bytes,
                   [&](std::int64_t pixel, std::int64_t channel, const std::uint8_t* bytes) {
                     const auto value = static_cast<float>(type.decode(bytes));
                     if (channel < deep.colours)
                       deep.values[pixel * deep.colours + channel] =
                           photometric == PHOTOMETRIC_MINISWHITE ? largest - value : value;
                     if (channel == deep.colours && !deep.alpha.empty())
                       deep.alpha[pixel] =
                           static_cast<std::uint8_t>(value > 0 ? 255 * std::min(value / largest, 1.0F) : 0);
                   });
    return deep;
  }

  // Taking one band of many for the picture would silently lose the others.
  void check_no_other_bands() const {
    const int channels = field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    const int photometric = field<std::uint16_t>(TIFFTAG_PHOTOMETRIC);
    const bool is_grey = photometric == PHOTOMETRIC_MINISBLACK || photometric == PHOTOMETRIC_MINISWHITE;
    if (channels > 5 || (is_grey && channels > (has_alpha() ? 2 : 1)))
      throw InputError(fmt::format("it has {} bands, which only .npy arrays can bring to a model", channels));
  }

  std::string_view bytes_;
  std::size_t position_ = 0;
  std::string error_;
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, TIFFClose};
};

}  // namespace

Image decode_tiff(std::string_view bytes, const DecodeOptions& options) {
  return TiffReader(bytes).read(options);
}

}  // namespace gputrain
