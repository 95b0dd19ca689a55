// The passes over a data set of pictures before training.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "nn/core/thread_pool.hpp"
#include "runtime/base/memory.hpp"
#include "runtime/data/channel_sums.hpp"
#include "runtime/kinds/pictures/image_dataset.hpp"
#include "runtime/kinds/pictures/image_source.hpp"
#include "runtime/kinds/pictures/masks.hpp"
#include "runtime/os/cpu_affinity.hpp"

namespace gputrain {
namespace {

using Indices = std::vector<int>;

constexpr std::size_t max_measured_images = 512;

// Returns up to `count` of the indices, evenly spread.
Indices spread_over(const Indices& indices, std::size_t count) {
  Indices chosen(std::min(count, indices.size()));
  for (std::size_t i = 0; i < chosen.size(); ++i) chosen[i] = indices[i * indices.size() / chosen.size()];
  return chosen;
}

// Chooses how pictures of more than 8 bits are reduced to 8, from a sample of their values.
class DeepValues {
 public:
  // Takes the extremes of one picture's values, and some of the others.
  void add(std::span<const float> all, const Levels& of_type) {
    constexpr std::size_t values_per_image = 2048;
    std::vector<float> finite;
    // The lowest float is how maps mark a pixel that has no data.
    std::ranges::copy_if(all, std::back_inserter(finite),
                         [](float value) { return std::abs(value) < 1e30F; });
    if (finite.empty()) return;
    const auto [lowest, highest] = std::ranges::minmax(finite);
    of_types_.white = std::max(of_types_.white, of_type.white);
    values_.insert(values_.end(), {lowest, highest});
    for (std::size_t i = 0; i < values_per_image; ++i)
      values_.push_back(finite[nn::RandomKey{}.at(i).below(static_cast<int>(finite.size()))]);
  }

  // Returns the levels to stretch over. It returns nothing if the values use so much of their type's range
  // that it can stay.
  std::optional<Levels> choose_levels() const {
    if (values_.empty()) return std::nullopt;
    const Levels used = used_range();
    const bool fits_type = used.black >= of_types_.black && used.white <= of_types_.white;
    const bool fills_type = used.white - used.black >= (of_types_.white - of_types_.black) / 4;
    return (fits_type && fills_type) || used.white == used.black ? std::nullopt : std::optional(used);
  }

  // Returns whether much of the pictures would be lost with these levels, or with those of their type if
  // there are none.
  bool are_lost_with(const std::optional<Levels>& levels) const {
    if (values_.empty()) return false;
    const Levels range = levels.value_or(of_types_);
    const Levels used = used_range();
    const auto clipped = std::ranges::count_if(values_, [&](float value) {
      return value >= used.black && value <= used.white && (value < range.black || value > range.white);
    });
    const bool turn_black = used.white - range.black < (range.white - range.black) / 64;
    return clipped > std::ssize(values_) / 4 || (!levels && turn_black);
  }

 private:
  // Hot, saturated and no-data pixels must not squeeze all others into one level. The range therefore ends
  // near the percentiles of the values that lie between the two extremes.
  Levels used_range() const {
    const auto [lowest, highest] = std::ranges::minmax(values_);
    std::vector<float> inner;
    std::ranges::copy_if(values_, std::back_inserter(inner),
                         [low = lowest, high = highest](float value) { return value > low && value < high; });
    if (inner.size() < values_.size() / 10 + 1) return {lowest, highest};
    std::ranges::sort(inner);
    const float low = inner[inner.size() / 100];
    const float high = inner[inner.size() - 1 - inner.size() / 100];
    const float margin = 2 * (high - low);
    if (margin == 0) return {lowest, highest};
    return {std::max(lowest, low - margin), std::min(highest, high + margin)};
  }

  std::vector<float> values_;
  Levels of_types_{0, 0};
};

DeepValues sample_deep_values(std::span<const ImageFile> files, std::size_t max_images) {
  Indices deep = all_rows(std::ssize(files));
  std::erase_if(deep, [&](int sample) { return !files[sample].may_be_deep || files[sample].is_left_out; });
  deep = spread_over(deep, max_images);
  DeepValues values;
  std::mutex mutex;
  const DecodeOptions options{.on_deep_values = [&](std::span<const float> all, const Levels& of_type) {
    const std::lock_guard lock(mutex);
    values.add(all, of_type);
  }};
  const auto read = [&](std::size_t i) {
    try {
      read_image(files[deep[i]].path, options);
    } catch (const InputError&) {
      // The file is reported or skipped when it is read as a sample.
    }
  };
  nn::ThreadPool(usable_cpu_count()).for_each(deep.size(), read).get();
  return values;
}

class ImageScan {
 public:
  ImageScan(std::vector<ImageFile>& files, Dataset& dataset)
      : files_(files), dataset_(dataset), data_(dataset.description) {}

  // The levels of the starting weights stay if they suit these pictures.
  void measure_levels() {
    const DeepValues values =
        sample_deep_values(std::span(files_).first(data_.layout.train_samples), max_measured_images);
    ImageRule rule = image_rule_of(data_.schema).value();
    std::optional<Levels>& levels = rule.levels;
    if (levels && !values.are_lost_with(levels)) return;
    levels = values.choose_levels();
    data_.schema.state["resize"] = rule;
    if (levels)
      dataset_.notes.push_back(fmt::format(
          "in pictures of more than 8 bits, the values from {:g} to {:g} are stretched from black to white",
          levels->black, levels->white));
  }

  // Replaces the catalog of files by the centre crops themselves, so that each file is decoded only once.
  void store_crops() {
    if (data_.offsets().back() >= available_memory() / 2) return;
    SharedMemory stored = data_.make_storage();
    const std::unique_ptr<SampleSource> source = open_images(data_, dataset_.samples);
    for_each_readable(all_rows(std::ssize(files_)), [&](std::size_t sample) {
      source->load_input(sample, {}, stored.data() + data_.input_offset(sample));
      source->load_target(sample, {}, stored.data() + data_.target_offset(sample));
    });
    for (std::size_t sample = 0; sample < files_.size(); ++sample) {
      if (files_[sample].is_left_out)
        fill_with_ignored(data_.layout, stored.data() + data_.target_offset(sample));
    }
    dataset_.samples = std::move(stored);
    data_.storage = DataDescription::samples;
  }

  // Replaces the catalog of files by a catalog of decoded images, unless those would not fit in memory. A
  // first pass over every thousandth image estimates their size, so that a data set that is far too large is
  // not decoded.
  void store_decoded() {
    const std::size_t max_bytes = available_memory() / 3;  // Packing the catalog briefly needs a second copy.
    const DecodeOptions options = decode_options_for(data_.schema);
    std::vector<PackedImages> packed(files_.size());
    for (const std::size_t stride : {1000, 1}) {
      std::atomic<std::size_t> bytes = 0;
      const Indices chosen = spread_over(all_rows(std::ssize(files_)), files_.size() / stride);
      for_each_readable(chosen, [&](std::size_t sample) {
        if (bytes > max_bytes) return;
        const ImageFile& file = files_[sample];
        packed[sample] = {pack_image(read_image(file.path, options, file.mask.size)),
                          file.mask.path.empty() ? "" : pack_image(read_mask(file.mask.path))};
        bytes += (packed[sample].image.size() + packed[sample].mask.size()) * stride;
      });
      if (bytes > max_bytes) return;
    }
    dataset_.samples = make_image_catalog(files_, std::move(packed));
    data_.storage = DataDescription::packed;
  }

  // Decodes in full the files that may be truncated, since a random crop might reach the damage only after
  // epochs.
  void check_doubtful_files() {
    Indices doubtful = all_rows(std::ssize(files_));
    std::erase_if(doubtful, [&](std::size_t sample) { return files_[sample].is_surely_complete; });
    const DecodeOptions options = decode_options_for(data_.schema);
    for_each_readable(doubtful, [&](std::size_t sample) { read_image(files_[sample].path, options); });
  }

  // Measures the means and deviations of centre crops that are spread evenly over the training samples.
  void measure_normalization() {
    const std::unique_ptr<SampleSource> source = open_augmented(data_, dataset_.samples, open_images);
    const Indices chosen = spread_over(all_rows(data_.layout.train_samples), max_measured_images);
    ChannelSums sums(3, nn::DType::u8);
    // The sums are of whole numbers. Measured from black, they do not depend on the order of the threads.
    sums.set_origin_to_zero();
    for_each_readable(chosen, [&](std::size_t sample) {
      std::vector<std::byte> crop(data_.input_bytes());
      source->load_input(sample, {}, crop.data());
      const std::lock_guard lock(mutex_);
      sums.add(crop.data(), data_.layout.input.pixels());
    });
    data_.input_normalization = sums.normalization();
  }

  // Records the files that were left out in the notes, and in a catalog of files.
  void record_unreadable() {
    for (const auto& entry : unreadable_) dataset_.notes.push_back(note_of_skip(data_, entry.second));
    data_.skips_allowed.value() -= static_cast<int>(unreadable_.size());
    if (!unreadable_.empty() && data_.storage == DataDescription::files)
      dataset_.samples = make_image_catalog(files_);
  }

 private:
  void for_each_readable(const Indices& samples, const std::function<void(std::size_t sample)>& read) {
    const auto try_to_read = [&](std::size_t i) {
      ImageFile& file = files_[samples[i]];
      try {
        if (!file.is_left_out) read(samples[i]);
      } catch (const InputError& error) {
        const std::lock_guard lock(mutex_);
        if (std::ssize(unreadable_) >= data_.skips_allowed)
          throw InputError(with_advice_to_skip(error.what()));
        unreadable_[samples[i]] = error.what();
        file.is_left_out = true;
      }
    };
    pool_.for_each(samples.size(), try_to_read).get();
  }

  std::vector<ImageFile>& files_;
  Dataset& dataset_;
  DataDescription& data_;
  std::mutex mutex_;
  std::map<std::size_t, std::string> unreadable_;  // The error of each sample that was left out.
  nn::ThreadPool pool_{usable_cpu_count()};
};

}  // namespace

void scan_images(const DataJob& job, std::vector<ImageFile>& files, Dataset& dataset) {
  const DataDescription& data = dataset.description;
  ImageScan scan(files, dataset);
  if (job.starts_a_run()) scan.measure_levels();
  if (!job.data.stream) crops_at_random(data) ? scan.store_decoded() : scan.store_crops();
  if (data.storage == DataDescription::files) scan.check_doubtful_files();
  if (!job.data.normalize && !job.trained_with) scan.measure_normalization();
  scan.record_unreadable();
  if (std::ranges::all_of(std::span(files).first(data.layout.train_samples), &ImageFile::is_left_out))
    throw InputError(
        fmt::format("no training picture can be read, such as {}\ncopy them again", files.front().path));
}

std::optional<std::string> check_levels(std::span<const ImageFile> files, const ImageRule& rule) {
  if (!sample_deep_values(files, 64).are_lost_with(rule.levels)) return std::nullopt;
  return fmt::format(
      "pictures of more than 8 bits come out mostly black or white, since this model expects values {}",
      rule.levels ? fmt::format("from {:g} to {:g}", rule.levels->black, rule.levels->white)
                  : "over the whole range of their type, or from 0 to 1 in floats");
}

}  // namespace gputrain
