#include "runtime/formats/image.hpp"

#include <gputrain/errors.hpp>
#include <png.h>

#include <utility>

namespace gputrain {
namespace {

// Returns 0 for a number that lies beyond the end.
std::size_t number_at(std::string_view bytes, std::size_t at, std::size_t length, bool big_endian = false) {
  std::size_t value = 0;
  for (std::size_t i = 0; i < length && at + length <= bytes.size(); ++i)
    value = value << 8 | static_cast<std::uint8_t>(bytes[at + (big_endian ? i : length - 1 - i)]);
  return value;
}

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

std::optional<ImageFormat> image_format_of(std::string_view bytes) {
  using namespace std::string_view_literals;
  if (bytes.starts_with("\xff\xd8\xff")) return ImageFormat::jpeg;
  if (bytes.starts_with("\x89PNG")) return ImageFormat::png;
  if (bytes.starts_with("RIFF") && bytes.find("WEBP", 8) == 8) return ImageFormat::webp;
  for (const std::string_view signature : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (bytes.starts_with(signature)) return ImageFormat::tiff;
  }
  // Text may begin with "BM" too, but is not followed by the size of a bitmap's header.
  const std::size_t header_size = number_at(bytes, 14, 4);
  if (bytes.starts_with("BM") && header_size >= 12 && header_size <= 124) return ImageFormat::bmp;
  return std::nullopt;
}

bool may_be_deep(std::string_view bytes) {
  constexpr std::size_t png_depth_offset = 24;
  const std::optional<ImageFormat> format = image_format_of(bytes);
  return format == ImageFormat::tiff ||
         (format == ImageFormat::png && number_at(bytes, png_depth_offset, 1) == 16);
}

bool is_surely_complete(std::string_view start, std::string_view end, std::int64_t size) {
  const std::optional<ImageFormat> format = image_format_of(start);
  if (format == ImageFormat::webp) return std::cmp_equal(number_at(start, 4, 4) + 8, size);
  if (format == ImageFormat::bmp) return std::cmp_equal(number_at(start, 2, 4), size);
  // A TIFF has no mark of its end, and decoding all of a large set beforehand would take too long.
  return format == ImageFormat::tiff || end.ends_with("\xff\xd9") || end.ends_with("IEND\xae\x42\x60\x82");
}

// EXIF data is a TIFF header and a directory of tags, in some formats after a prefix.
int parse_exif_orientation(std::string_view exif) {
  constexpr std::string_view prefix("Exif\0\0", 6);
  if (exif.starts_with(prefix)) exif.remove_prefix(prefix.size());
  const auto number = [&](std::size_t at, std::size_t length) {
    return number_at(exif, at, length, exif.starts_with("MM"));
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

void to_json(Json& json, const ImageRule& rule) {
  json = {{"size", rule.size.h == rule.size.w ? Json(rule.size.h) : Json{rule.size.h, rule.size.w}},
          {"crop_fraction", rule.crop_fraction},
          {"filter", rule.is_bicubic ? "bicubic" : "bilinear"}};
  if (rule.rounds_offset_down) json["crop_offset"] = "down";
  if (rule.squashes) json["crop_mode"] = "squash";
  if (rule.levels) json["levels"] = {rule.levels->black, rule.levels->white};
}

void from_json(const Json& json, ImageRule& rule) {
  const Json& size = json.at("size");
  rule = {.size = size.is_array() ? nn::Extent{size.at(0), size.at(1)} : nn::Extent{size, size},
          .crop_fraction = json.at("crop_fraction"),
          .is_bicubic = json.value("filter", "") == "bicubic",
          .rounds_offset_down = json.value("crop_offset", "") == "down",
          .squashes = json.value("crop_mode", "") == "squash"};
  if (json.contains("levels")) rule.levels = {json["levels"].at(0), json["levels"].at(1)};
  if (!rule.is_in_range())
    throw InputError("the description stored in model.weights is damaged\ncopy the file again");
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

// A mask's file ends with a text chunk that names gputrain as the software, and then PNG's IEND chunk.
constexpr std::string_view mask_ending(
    "\0\0\0\x11tEXtSoftware\0gputrain\xdf\x55\x2a\x12\0\0\0\0IEND\xae\x42\x60\x82", 41);

bool is_own_mask_png(std::string_view bytes) { return bytes.ends_with(mask_ending); }

std::string encode_mask_png(int width, int height, std::span<const std::uint8_t> classes) {
  std::array<std::array<std::uint8_t, 3>, 256> palette{};
  for (int label = 0; label < std::ssize(palette); ++label) palette[label] = colour_of_class(label);
  png_image png = describe_png(width, height, PNG_FORMAT_RGB_COLORMAP);
  png.colormap_entries = palette.size();
  png.flags = PNG_IMAGE_FLAG_FAST;
  constexpr std::size_t end_chunk_bytes = 12;
  std::string bytes = write_png(png, classes.data(), palette.data());
  return bytes.replace(bytes.size() - end_chunk_bytes, end_chunk_bytes, mask_ending);
}

}  // namespace gputrain
