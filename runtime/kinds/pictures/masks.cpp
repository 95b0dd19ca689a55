#include "runtime/kinds/pictures/masks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "nn/core/thread_pool.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/transformed.hpp"
#include "runtime/kinds/arrays/targets.hpp"
#include "runtime/kinds/pictures/decoders/decode.hpp"
#include "runtime/os/cpu_affinity.hpp"

namespace gputrain {
namespace {

constexpr int white = 255;

// How many pixels have each value.
using Histogram = std::array<std::int64_t, white + 1>;
using FirstUses = std::map<int, std::pair<std::size_t, std::string>>;  // Each colour's index and file.

struct MaskValues {
  Histogram in_training{};
  std::map<int, std::size_t> first_files;  // For each value that occurs.
};

// A program that reduces colours numbers them anew in each file, so that an index means no class.
void check_palette(const std::string& file, const std::vector<int>& palette, const Histogram& counts,
                   FirstUses& first_uses) {
  for (std::size_t index = 0; index < palette.size(); ++index) {
    if (counts[index] == 0) continue;
    const auto& [known, other] = first_uses.try_emplace(palette[index], index, file).first->second;
    if (known < palette.size() && palette[known] == palette[index]) continue;
    throw InputError(
        fmt::format("the colour #{:06x} is class {} in {}, and class {} in {}\nsave all masks with one "
                    "palette, or as grey",
                    palette[index], known, other, index, file));
  }
}

MaskValues scan_masks(std::vector<ImageFile>& files, std::size_t train_samples) {
  MaskValues values;
  FirstUses first_uses;
  std::mutex mutex;
  const auto scan = [&](std::size_t index) {
    ImageFile::Mask& file = files[index].mask;
    if (files[index].is_left_out) return;
    std::vector<int> palette;
    const Image mask = read_mask(file.path, &palette);
    file.size = {mask.height, mask.width};
    Histogram counts{};
    for (std::size_t i = 0; i < mask.bytes(); i += 3) ++counts[mask.rgb[i]];
    const std::lock_guard lock(mutex);
    check_palette(file.path, palette, counts, first_uses);
    for (int value = 0; value <= white; ++value) {
      if (counts[value] == 0) continue;
      if (index < train_samples) values.in_training[value] += counts[value];
      std::size_t& first = values.first_files.try_emplace(value, index).first->second;
      first = std::min(first, index);
    }
  };
  nn::ThreadPool(usable_cpu_count()).for_each(files.size(), scan).get();
  return values;
}

// Returns the class of a value, or nn::ignored_label.
int class_of_value(int value, const DataDescription& data) {
  if (data.ignored.contains(value)) return nn::ignored_label;
  return value == white && white_is_one(data.schema) ? 1 : value;
}

// Without data.classes, a value far above the others is more likely a mark for unlabelled pixels, or a shade
// of grey.
void check_values_count_up(const DataJob& job, const std::vector<int>& values, const std::string& file) {
  const int largest = values.back();
  if (largest < white && largest < 4 * std::ssize(values) + 16) return;
  const auto names = transformed(values, [](int value) { return std::to_string(value); });
  job.refuse("data",
             fmt::format(
                 "has masks with the values {}, and {} has {}\n{}number the classes from 0, without smoothed "
                 "edges, or set data.classes to {}",
                 listed_briefly(names, 8), file, largest,
                 largest == white ? "if that means unlabelled, set data.ignore_label to 255; otherwise " : "",
                 largest + 1));
}

}  // namespace

Image read_mask(const fs::path& file, std::vector<int>* palette) {
  const std::string bytes = read_file(file, "the mask", 1 << 30);
  const auto unreadable = [&](const std::string& problem) {
    return InputError(fmt::format(
        "cannot read the mask {}: {}\nsave it as a grey or palette PNG whose values are the classes",
        file.string(), problem));
  };
  if (image_format_of(bytes) == ImageFormat::jpeg)
    throw unreadable("it is a JPEG, which changes the values along edges");
  const auto check_deep = [](std::span<const float> values, const Levels& of_type) {
    if (std::ranges::any_of(values, [&](float value) {
          return !(value >= 0 && value == std::floor(value) && (value <= white || value == of_type.white));
        }))
      throw InputError("it has values other than the whole numbers from 0 to 255");
  };
  try {
    Image mask = decode_image(bytes, {.drops_alpha = true,
                                      .levels = Levels{0, white},
                                      .on_deep_values = check_deep,
                                      .shows_indices = true,
                                      .palette = palette});
    for (const std::uint8_t* pixel = mask.at(0); pixel < mask.at(mask.height); pixel += 3) {
      if (pixel[0] != pixel[1] || pixel[0] != pixel[2]) throw InputError("it has colours");
    }
    return mask;
  } catch (const InputError& error) {
    throw unreadable(error.what());
  }
}

void sample_mask(const ImageView& mask, const CropBox& box, const DataDescription& data, std::byte* target) {
  const nn::Shape& shape = data.layout.target;
  const auto nearest = [](std::int64_t index, std::int64_t from, std::int64_t to) {
    return (2 * index + 1) * from / (2 * to);
  };
  std::array<int, white + 1> classes{};
  for (int value = 0; value <= white; ++value) classes[value] = class_of_value(value, data);
  std::vector<std::int64_t> columns(shape.w);
  for (int x = 0; x < shape.w; ++x) columns[x] = box.left + nearest(x, box.width, shape.w);
  auto* labels = reinterpret_cast<int*>(target);
  auto* values = reinterpret_cast<float*>(target);
  for (int y = 0; y < shape.h; ++y) {
    const std::uint8_t* row = mask.rgb + 3 * (box.top + nearest(y, box.height, shape.h)) * mask.width;
    for (const std::int64_t column : columns) {
      const int label = classes[row[3 * column]];
      if (data.layout.target_type == nn::DType::i32)
        *labels++ = label;
      else
        *values++ = label == nn::ignored_label ? NAN : static_cast<float>(label);
    }
  }
}

void describe_masks(const DataJob& job, std::vector<ImageFile>& files, Dataset& dataset) {
  if (job.is_regression())
    job.refuse("train.loss", "is for quantities, and masks hold classes\nuse cross_entropy, dice or bce");
  DataDescription& data = dataset.description;
  nn::DataLayout& layout = data.layout;
  layout.target = layout.input.with_channels(1);
  data.ignored = ignored_targets(job, data.schema, layout.target);
  auto [in_training, first_files] = scan_masks(files, layout.train_samples);
  std::erase_if(first_files, [&](const auto& entry) { return data.ignored.contains(entry.first); });
  const bool is_black_and_white =
      first_files.contains(white) && first_files.size() == 1 + first_files.count(0);
  // A run that resumes keeps its classes, even if the only masks with one of them are gone.
  const Preprocessing* resumed = job.resumes() && job.trained_with ? &*job.trained_with : nullptr;
  data.schema.state["masks"]["white_is_one"] =
      resumed != nullptr && has_masks(resumed->schema) ? white_is_one(resumed->schema) : is_black_and_white;
  const auto labels =
      transformed(first_files, [&](const auto& entry) { return class_of_value(entry.first, data); });
  if (labels.empty() || (labels.size() == 1 && job.starts_a_run()))
    job.refuse("data",
               "has masks of fewer than two classes\ncheck data.ignore_label, and that the classes are in "
               "the masks' grey values or palette");

  const bool has_one_logit = job.targets == nn::TargetKind::labels;
  const std::string& largest_file = files[first_files.rbegin()->second].mask.path;
  const std::optional<int> stated = resumed != nullptr ? resumed->layout.output.c : job.data.classes;
  if (!stated) check_values_count_up(job, labels, largest_file);
  const int classes = has_one_logit ? 2 : stated.value_or(std::max(labels.back() + 1, 2));
  if (labels.back() >= classes)
    throw InputError(fmt::format(
        "{} has the value {}, and {} {} classes\nif it means unlabelled, name it as data.ignore_label",
        largest_file, labels.back(), has_one_logit ? "bce takes" : "there are", classes));
  layout.target_type = has_one_logit ? nn::DType::f32 : nn::DType::i32;
  layout.output = layout.target.with_channels(has_one_logit ? 1 : classes);
  dataset.class_totals.resize(classes);
  for (const auto& entry : first_files) {
    const int label = class_of_value(entry.first, data);
    dataset.class_totals[has_one_logit ? 1 - label : label] += static_cast<double>(in_training[entry.first]);
  }
}

}  // namespace gputrain
