#include "runtime/data/image_dataset.hpp"

#include <fmt/format.h>

#include <cstring>

#include "nn/core/thread_pool.hpp"
#include "runtime/base/memory.hpp"
#include "runtime/data/catalog.hpp"
#include "runtime/data/data_properties.hpp"
#include "runtime/data/image_folders.hpp"
#include "runtime/data/moments.hpp"
#include "runtime/data/split.hpp"
#include "runtime/formats/image.hpp"
#include "runtime/os/cpu_affinity.hpp"

namespace gputrain {
namespace {

using ImageSize = std::array<int, 2>;  // A decoded image in the catalog starts with its width and height.

// Decodes an image file. A large JPEG may be scaled down, but keeps twice the resolution that `rule` needs.
Image read_image(const fs::path& file, const ImageRule& rule,
                 std::function<CropBox(int, int)> select_crop = {}) {
  const std::string bytes = read_file(file, "the image", 1 << 30);
  try {
    return decode_image(bytes,
                        {static_cast<int>(2 * rule.size / rule.crop_fraction), std::move(select_crop)});
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("cannot read the image {}: {}\nreplace it or remove it", file.string(), error.what()));
  }
}

// Crops an image for each sample. The catalog's numbers are the labels, and its texts are either file paths
// or decoded images.
class ImageSource : public SampleSource {
 public:
  ImageSource(DataDescription data, const SharedMemory& memory)
      : data_(std::move(data)), rule_(data_.encoding.image.value()), catalog_(memory) {}

  void load_input(std::size_t sample, std::optional<nn::RandomKey> key, std::byte* to) const override {
    std::function<CropBox(int, int)> select_crop;
    // The crop uses the subkey ~0, because dropout layers use the subkeys from 0 upward.
    if (key && data_.crops_at_random)
      select_crop = [&](int width, int height) { return random_box(width, height, key->at(~0U)); };
    const auto crop = [&](const ImageView& pixels) {
      auto* rgb = reinterpret_cast<std::uint8_t*>(to);
      select_crop ? resize_box(pixels, select_crop(pixels.width, pixels.height), rule_.size, rgb)
                  : crop_centre(pixels, rule_, rgb);
    };
    const std::string_view entry = catalog_.text(sample);
    if (data_.storage == DataDescription::image_files)
      return crop(read_image(entry, rule_, select_crop).pixels());
    ImageSize size{};
    std::memcpy(size.data(), entry.data(), sizeof size);
    crop({size[0], size[1], reinterpret_cast<const std::uint8_t*>(entry.data()) + sizeof size});
  }

  void load_target(std::size_t sample, std::byte* to) const override {
    const int label = catalog_.number(sample);
    std::memcpy(to, &label, sizeof label);
  }

 private:
  DataDescription data_;
  ImageRule rule_;
  Catalog catalog_;
};

// Measures the moments of up to 512 centre crops, spread evenly over the training samples.
Moments measure_crops(const DataDescription& data, const SampleSource& source, nn::ThreadPool& pool) {
  const std::size_t count = std::min(data.layout.train_samples, 512);
  MomentSums sums(3, nn::DType::u8);
  constexpr std::size_t chunk_size = 64;
  std::vector<std::byte> crops(std::min(chunk_size, count) * data.input_bytes());
  for (std::size_t first = 0; first < count; first += chunk_size) {
    const std::size_t in_chunk = std::min(chunk_size, count - first);
    pool.for_each(in_chunk,
                  [&](std::size_t i) {
                    source.load_input((first + i) * data.layout.train_samples / count, {},
                                      &crops[i * data.input_bytes()]);
                  })
        .get();
    sums.add(crops.data(), static_cast<std::int64_t>(in_chunk) * data.layout.input.pixels());
  }
  return sums.moments();
}

// Replaces the catalog of files by the centre crops themselves, so that each file is decoded only once.
void store_crops(Dataset& dataset, nn::ThreadPool& pool) {
  DataDescription& data = dataset.description;
  const ImageSource source(data, dataset.samples);
  const std::array offsets = data.offsets();
  SharedMemory stored = SharedMemory::create(offsets.back());
  const std::size_t train_samples = data.layout.train_samples;
  pool.for_each(train_samples + data.layout.val_samples,
                [&](std::size_t sample) {
                  const std::size_t part = sample < train_samples ? 0 : 2;
                  const std::size_t row = sample < train_samples ? sample : sample - train_samples;
                  source.load_input(sample, {}, stored.data() + offsets[part] + row * data.input_bytes());
                  source.load_target(sample, stored.data() + offsets[part + 1] + row * data.target_bytes());
                })
      .get();
  dataset.samples = std::move(stored);
  data.storage = DataDescription::samples;
}

// Replaces the catalog of files by a catalog of decoded images, unless those would not fit in memory. A first
// pass over every thousandth image estimates their size, so that a data set that is far too large is not
// decoded.
void store_decoded(Dataset& dataset, const ImageList& list, nn::ThreadPool& pool) {
  const std::size_t max_bytes = available_memory() / 3;  // Packing the catalog briefly needs a second copy.
  std::vector<std::string> pictures(list.files.size());
  for (const std::size_t stride : {1000, 1}) {
    std::atomic<std::size_t> bytes = 0;
    pool.for_each(pictures.size() / stride,
                  [&](std::size_t i) {
                    if (bytes > max_bytes) return;
                    const Image image =
                        read_image(list.files[i * stride], *dataset.description.encoding.image);
                    const ImageSize size{image.width, image.height};
                    pictures[i * stride]
                        .assign(reinterpret_cast<const char*>(size.data()), sizeof size)
                        .append(reinterpret_cast<const char*>(image.at(0)), image.bytes());
                    bytes += image.bytes() * stride;
                  })
        .get();
    if (bytes > max_bytes) return;
  }
  dataset.samples = Catalog::pack(list.labels, pictures);
  dataset.description.storage = DataDescription::decoded_images;
}

// Lists the training images followed by the validation images, and sets their counts in `layout`.
ImageList list_and_split(const Settings& settings, const Encoding& trained_encoding, DataUse use,
                         nn::DataLayout& layout, std::vector<std::string>& notes) {
  const ImageRoots roots = use == DataUse::predict ? ImageRoots{} : find_image_roots(settings.data.path);
  if (!roots.unused.empty()) {
    if (use == DataUse::evaluate_all && !roots.val)
      throw InputError(fmt::format("{} has train and {}, but no val\nname the one to score",
                                   settings.data.path.string(), listed(roots.unused, "and")));
    notes.push_back(fmt::format("left out {} in {}, since train/ holds the classes",
                                listed(roots.unused, "and"), settings.data.path.string()));
  }
  const std::vector<std::string> required_classes =
      use == DataUse::train ? std::vector<std::string>() : trained_encoding.class_names;
  const ImageList train = use == DataUse::predict ? list_images(settings.data.pictures)
                                                  : list_classes(roots.train, required_classes);
  const ImageList val = roots.val ? list_classes(*roots.val, train.class_names) : ImageList{};
  const Split split = split_rows(use, settings, std::ssize(train.files),
                                 roots.val ? std::optional(std::ssize(val.files)) : std::nullopt,
                                 [&](int row) { return train.labels[row]; });
  ImageList all{.class_names = train.class_names,
                .skipped = train.skipped,
                .maybe_truncated = train.maybe_truncated,
                .checksum = train.checksum + val.checksum};
  all.skipped.insert(all.skipped.end(), val.skipped.begin(), val.skipped.end());
  all.maybe_truncated.insert(all.maybe_truncated.end(), val.maybe_truncated.begin(),
                             val.maybe_truncated.end());
  const auto take = [&](const ImageList& from, const std::vector<int>& rows) {
    for (const int row : rows) {
      all.files.push_back(from.files[row]);
      all.labels.push_back(from.labels[row]);
    }
    return static_cast<int>(rows.size());
  };
  layout.train_samples = take(train, split.train);
  layout.val_samples = take(roots.val ? val : train, split.val);
  return all;
}

}  // namespace

std::unique_ptr<SampleSource> open_images(const DataDescription& data, const SharedMemory& memory) {
  return std::make_unique<ImageSource>(data, memory);
}

RawDataset load_images(const Settings& settings, const Encoding& trained_encoding, DataUse use) {
  if (settings.train.loss != nn::LossKind::cross_entropy)
    settings.refuse("train.loss", "must be cross_entropy for folders of classes\nremove it");
  const ImageRule rule =
      use == DataUse::train ? settings.data.image : trained_encoding.image.value_or(settings.data.image);
  nn::DataLayout layout{.input = {1, rule.size, rule.size, 3}};
  std::vector<std::string> notes;
  const ImageList list = list_and_split(settings, trained_encoding, use, layout, notes);
  layout.output = nn::vector_shape(std::ssize(list.class_names));
  RawDataset raw{{{.layout = layout,
                   .encoding = {.class_names = list.class_names, .image = rule},
                   .storage = DataDescription::image_files,
                   .crops_at_random = settings.data.resized_crop && use == DataUse::train},
                  Catalog::pack(list.labels, list.files),
                  notes},
                 std::vector<double>(list.class_names.size())};
  Dataset& dataset = raw.dataset;
  for (int sample = 0; sample < layout.train_samples; ++sample) ++raw.class_totals[list.labels[sample]];
  dataset.properties = {{data_key::image_list_checksum, list.checksum}};
  dataset.name_of = [files = std::vector(list.files.begin() + layout.train_samples, list.files.end())](
                        int sample) { return files[sample]; };
  if (!list.skipped.empty()) {
    dataset.notes.push_back(fmt::format("left out {} that {} not JPEG or PNG, or in no class, such as {}",
                                        counted(std::ssize(list.skipped), "file"),
                                        list.skipped.size() == 1 ? "is" : "are", list.skipped.front()));
  }
  if (use != DataUse::train) return raw;

  nn::ThreadPool pool(usable_cpu_count());
  if (!settings.data.stream && dataset.description.crops_at_random) store_decoded(dataset, list, pool);
  if (!settings.data.stream && !dataset.description.crops_at_random &&
      dataset.description.offsets().back() < available_memory() / 2)
    store_crops(dataset, pool);
  // Files that may be truncated are decoded in full before training. Otherwise a random crop might reach the
  // damage only after epochs, and replacing the file would then stop the run from resuming.
  if (dataset.description.storage == DataDescription::image_files)
    pool.for_each(list.maybe_truncated.size(),
                  [&](std::size_t i) { read_image(list.maybe_truncated[i], rule); })
        .get();
  if (!settings.data.normalize) {
    DataDescription& data = dataset.description;
    data.input_moments = data.storage == DataDescription::samples
                             ? measure_crops(data, StoredSource(data, dataset.samples), pool)
                             : measure_crops(data, ImageSource(data, dataset.samples), pool);
  }
  return raw;
}

}  // namespace gputrain
