#include "runtime/kinds/pictures/image_source.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "runtime/data/catalog.hpp"
#include "runtime/kinds/pictures/image_resize.hpp"
#include "runtime/kinds/pictures/masks.hpp"

namespace gputrain {
namespace {

using ImageSize = std::array<int, 2>;  // A packed image starts with its width and height.

// The catalog has these numbers for each image, and two texts. The first is the image's path or the packed
// image. The second is the same for its mask, or the bytes of its target, or empty if it has a label.
enum CatalogNumber {
  label_number,
  digest_number,
  mask_digest_number,
  mask_height_number,
  mask_width_number,
  numbers_per_image
};

ImageView unpack_image(std::string_view packed) {
  ImageSize size{};
  std::memcpy(size.data(), packed.data(), sizeof size);
  return {size[0], size[1], reinterpret_cast<const std::uint8_t*>(packed.data()) + sizeof size};
}

// The crop uses the subkey ~0, because dropout layers use the subkeys from 0 upward. The box is drawn within
// `frame`, and then scaled to the picture.
CropBox crop_box(const nn::Extent& size, const nn::Extent& frame, nn::RandomKey key) {
  const CropBox box = random_box(frame.w, frame.h, key.at(~0U));
  const auto scaled = [](std::int64_t length, int from, int to) {
    return static_cast<int>(length * to / from);
  };
  return {scaled(box.left, frame.w, size.w), scaled(box.top, frame.h, size.h),
          std::max(scaled(box.width, frame.w, size.w), 1), std::max(scaled(box.height, frame.h, size.h), 1)};
}

class ImageSource : public SampleSource {
 public:
  ImageSource(DataDescription data, const SharedMemory& memory)
      : data_(std::move(data)),
        rule_(image_rule_of(data_.schema).value()),
        options_(decode_options_for(data_.schema)),
        crops_at_random_(crops_at_random(data_)),
        catalog_(memory) {}

  void load_input(std::size_t sample, std::optional<nn::RandomKey> key, std::byte* to) const override {
    auto* pixels = reinterpret_cast<std::uint8_t*>(to);
    if (number_of(sample, label_number) == nn::ignored_label)
      return static_cast<void>(std::fill_n(pixels, data_.input_bytes(), 0));
    DecodeOptions options = options_;
    const nn::Extent mask = mask_size_of(sample);
    if (key && crops_at_random_)
      options.select_crop = [&](int width, int height) {
        return crop_box({height, width}, frame_for({height, width}, mask), *key);
      };
    const std::string_view entry = catalog_.text(2 * sample);
    if (data_.storage != DataDescription::files) return crop(unpack_image(entry), options, pixels);
    const Image image = read_image(entry, options, mask);
    if (FileStamp::of(entry).digest() != number_of(sample, digest_number)) fail_as_changed(entry);
    crop(image.pixels(), options, pixels);
  }

  void load_target(std::size_t sample, std::optional<nn::RandomKey> key, std::byte* to) const override {
    const auto label = static_cast<int>(number_of(sample, label_number));
    const std::string_view entry = catalog_.text(2 * sample + 1);
    const nn::Extent size = mask_size_of(sample);
    if (label == nn::ignored_label) return fill_with_ignored(data_.layout, to);
    if (entry.empty()) return static_cast<void>(std::memcpy(to, &label, sizeof label));
    if (size.w == 0) return static_cast<void>(std::memcpy(to, entry.data(), entry.size()));
    const CropBox box =
        key && crops_at_random_ ? crop_box(size, frame_for(size, size), *key) : CropBox{0, 0, size.w, size.h};
    if (data_.storage != DataDescription::files) return sample_mask(unpack_image(entry), box, data_, to);
    const Image mask = read_mask(entry);
    if (FileStamp::of(entry).digest() != number_of(sample, mask_digest_number) ||
        nn::Extent{mask.height, mask.width} != size)
      fail_as_changed(entry);
    sample_mask(mask.pixels(), box, data_, to);
  }

 private:
  // Returns the size within which a random crop is drawn. That is the mask's size if there is one, since the
  // picture may have been scaled down while it was decoded. It is a square if validation squashes the picture
  // to less than half its length, or to a sample that is no square, so that the crops are squashed alike.
  nn::Extent frame_for(const nn::Extent& picture, const nn::Extent& mask) const {
    const nn::Extent own = mask.w > 0 ? mask : picture;
    const int side = std::max(own.h, own.w);
    const bool is_elongated =
        side > 2 * std::min(own.h, own.w) && rule_.squashes && data_.schema.rules >= DataRules::version_3;
    return is_elongated || rule_.size.h != rule_.size.w ? nn::Extent{side, side} : own;
  }

  std::int64_t number_of(std::size_t sample, CatalogNumber which) const {
    return catalog_.number(numbers_per_image * sample + which);
  }
  nn::Extent mask_size_of(std::size_t sample) const {
    return {static_cast<int>(number_of(sample, mask_height_number)),
            static_cast<int>(number_of(sample, mask_width_number))};
  }

  void crop(const ImageView& image, const DecodeOptions& options, std::uint8_t* to) const {
    const nn::Shape& shape = data_.layout.input;
    if (options.select_crop)
      return resize_box(image, options.select_crop(image.width, image.height), rule_, to);
    if (shape.c == 3) return crop_centre(image, rule_, to);
    // A model that was trained on grey arrays gets the luma of ITU-R BT.601, as from Pillow.
    std::vector<std::uint8_t> rgb(3 * shape.pixels());
    crop_centre(image, rule_, rgb.data());
    for (std::size_t i = 0; i < rgb.size(); i += 3)
      *to++ = (299 * rgb[i] + 587 * rgb[i + 1] + 114 * rgb[i + 2] + 500) / 1000;
  }

  DataDescription data_;
  ImageRule rule_;
  DecodeOptions options_;
  bool crops_at_random_;
  Catalog catalog_;
};

}  // namespace

DecodeOptions decode_options_for(const DataSchema& schema) {
  const ImageRule rule = image_rule_of(schema).value();
  // A large JPEG may be scaled down, but keeps twice the resolution that the rule needs.
  return {.min_side = static_cast<int>(2 * std::max(rule.size.h, rule.size.w) / rule.crop_fraction),
          .drops_alpha = schema.rules == DataRules::original,
          .levels = rule.levels};
}

Image read_image(const fs::path& file, const DecodeOptions& options, const nn::Extent& mask) {
  const std::string bytes = read_file(file, "the image", 1 << 30);
  try {
    Image image = decode_image(bytes, options);
    const auto fits_mask_at = [&](int scale) {
      const bool may_be_scaled = image_format_of(bytes) == ImageFormat::jpeg &&
                                 std::min(image.width, image.height) >= options.min_side;
      return (scale == 1 || may_be_scaled) && nn::ceil_div(mask.w, scale) == image.width &&
             nn::ceil_div(mask.h, scale) == image.height;
    };
    if (mask.w > 0 && std::ranges::none_of(std::array{1, 2, 4, 8}, fits_mask_at))
      throw InputError(fmt::format("once it is turned upright, it does not have its mask's size of {}x{}",
                                   mask.w, mask.h));
    return image;
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("cannot read the image {}: {}\nreplace it or remove it", file.string(), error.what()));
  }
}

std::string pack_image(const Image& image) {
  const ImageSize size{image.width, image.height};
  std::string packed(reinterpret_cast<const char*>(size.data()), sizeof size);
  packed.append(reinterpret_cast<const char*>(image.at(0)), image.bytes());
  return packed;
}

SharedMemory make_image_catalog(const std::vector<ImageFile>& files, std::vector<PackedImages> packed) {
  std::vector<std::string> texts;
  std::vector<std::int64_t> numbers;
  for (std::size_t i = 0; i < files.size(); ++i) {
    const ImageFile& file = files[i];
    numbers.insert(numbers.end(), {file.is_left_out ? nn::ignored_label : file.label, file.stamp.digest(),
                                   file.mask.stamp.digest(), file.mask.size.h, file.mask.size.w});
    PackedImages own = packed.empty() ? PackedImages{file.path, file.mask.path} : std::move(packed[i]);
    texts.push_back(std::move(own.image));
    texts.push_back(own.mask.empty() ? std::string(file.target) : std::move(own.mask));
  }
  return Catalog::pack(numbers, texts);
}

std::unique_ptr<SampleSource> open_images(const DataDescription& data, const SharedMemory& memory) {
  return std::make_unique<ImageSource>(data, memory);
}

}  // namespace gputrain
