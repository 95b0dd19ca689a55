#include "runtime/data/image_source.hpp"

#include <fmt/format.h>

#include <cstring>

#include "runtime/data/catalog.hpp"

namespace gputrain {
namespace {

using ImageSize = std::array<int, 2>;  // A packed image starts with its width and height.

// The catalog has two numbers for each image, its label and its file's stamp. Its texts are either paths or
// packed images.
class ImageSource : public SampleSource {
 public:
  ImageSource(DataDescription data, const SharedMemory& memory)
      : data_(std::move(data)), options_(decode_options_for(data_.encoding)), catalog_(memory) {}

  void load_input(std::size_t sample, std::optional<nn::RandomKey> key, std::byte* to) const override {
    auto* pixels = reinterpret_cast<std::uint8_t*>(to);
    if (label_of(sample) == nn::ignored_label)
      return static_cast<void>(std::fill_n(pixels, data_.input_bytes(), 0));
    DecodeOptions options = options_;
    // The crop uses the subkey ~0, because dropout layers use the subkeys from 0 upward.
    if (key && data_.crops_at_random)
      options.select_crop = [&](int width, int height) { return random_box(width, height, key->at(~0U)); };
    const std::string_view entry = catalog_.text(sample);
    if (data_.storage == DataDescription::image_files) {
      const Image image = read_image(entry, options);
      if (FileStamp::of(entry).digest() != catalog_.number(2 * sample + 1)) fail_as_changed(entry);
      return crop(image.pixels(), options, pixels);
    }
    ImageSize size{};
    std::memcpy(size.data(), entry.data(), sizeof size);
    crop({size[0], size[1], reinterpret_cast<const std::uint8_t*>(entry.data()) + sizeof size}, options,
         pixels);
  }

  void load_target(std::size_t sample, std::byte* to) const override {
    const int label = label_of(sample);
    std::memcpy(to, &label, sizeof label);
  }

 private:
  int label_of(std::size_t sample) const { return static_cast<int>(catalog_.number(2 * sample)); }

  void crop(const ImageView& image, const DecodeOptions& options, std::uint8_t* to) const {
    const nn::Shape& shape = data_.layout.input;
    const ImageRule& rule = data_.encoding.image.value();
    if (options.select_crop)
      return resize_box(image, options.select_crop(image.width, image.height), rule, to);
    if (shape.c == 3) return crop_centre(image, {shape.h, shape.w}, rule, to);
    // A model that was trained on grey arrays gets the luma of ITU-R BT.601, as from Pillow.
    std::vector<std::uint8_t> rgb(3 * shape.pixels());
    crop_centre(image, {shape.h, shape.w}, rule, rgb.data());
    for (std::size_t i = 0; i < rgb.size(); i += 3)
      *to++ = (299 * rgb[i] + 587 * rgb[i + 1] + 114 * rgb[i + 2] + 500) / 1000;
  }

  DataDescription data_;
  DecodeOptions options_;
  Catalog catalog_;
};

}  // namespace

DecodeOptions decode_options_for(const Encoding& encoding) {
  const ImageRule& rule = encoding.image.value();
  // A large JPEG may be scaled down, but keeps twice the resolution that the rule needs.
  return {.min_side = static_cast<int>(2 * rule.size / rule.crop_fraction),
          .drops_alpha = encoding.rules == DataRules::original,
          .levels = rule.levels};
}

Image read_image(const fs::path& file, const DecodeOptions& options) {
  const std::string bytes = read_file(file, "the image", 1 << 30);
  try {
    return decode_image(bytes, options);
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("cannot read the image {}: {}\nreplace it or remove it", file.string(), error.what()));
  }
}

std::string note_of_skip(const std::string& error) {
  return "skipping a picture: " + error.substr(0, error.rfind('\n'));
}

std::string with_advice_to_skip(const std::string& error) {
  return error + "; or raise data.skip_unreadable, to go on without it";
}

std::string pack_image(const Image& image) {
  const ImageSize size{image.width, image.height};
  std::string packed(reinterpret_cast<const char*>(size.data()), sizeof size);
  packed.append(reinterpret_cast<const char*>(image.at(0)), image.bytes());
  return packed;
}

SharedMemory make_image_catalog(const std::vector<ImageFile>& files, std::vector<std::string> packed_images) {
  const bool holds_paths = packed_images.empty();
  std::vector<std::string> texts = std::move(packed_images);
  std::vector<std::int64_t> numbers;
  for (const ImageFile& file : files) {
    numbers.insert(numbers.end(), {file.is_left_out ? nn::ignored_label : file.label, file.stamp.digest()});
    if (holds_paths) texts.push_back(file.path);
  }
  return Catalog::pack(numbers, texts);
}

std::unique_ptr<SampleSource> open_images(const DataDescription& data, const SharedMemory& memory) {
  return std::make_unique<ImageSource>(data, memory);
}

}  // namespace gputrain
