#include "runtime/data/dataset.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "nn/graph/arena.hpp"
#include "nn/model/trace.hpp"
#include "runtime/data/sources.hpp"
#include "runtime/data/targets.hpp"
#include "runtime/support/hash.hpp"

namespace gputrain {
namespace {

struct Views {
  SampleView inputs, targets;
};

bool has_channels_last(const Settings& settings, const Array& inputs) {
  const DataSettings& data = settings.data;
  if (data.format == DataSettings::synthetic) return true;
  const auto& sides = inputs.dimensions;
  if (sides.size() > 4)
    throw InputError(fmt::format(
        "{} has the shape {}\ninputs may have up to four axes: samples, channels, height and width",
        inputs.name, inputs.shape_text()));
  const bool looks_channels_last = sides.size() == 4 && sides[3] <= 4 && sides[1] > 4;
  if (data.format == DataSettings::idx) return looks_channels_last;
  if (looks_channels_last && data.layout == DataSettings::unstated) {
    settings.refuse("data.layout", fmt::format("is needed: {} has the shape {}, which looks as if channels "
                                               "came last\nset it to nhwc if they do, or to nchw",
                                               inputs.name, inputs.shape_text()));
  }
  return data.layout == DataSettings::nhwc;
}

void check_alike(const SampleView& train, const SampleView& val, bool same_scale) {
  const Array& a = train.array();
  const Array& b = val.array();
  if (train.shape() != val.shape()) {
    throw InputError(fmt::format(
        "{} has the shape {}, but {} has {}\nvalidation samples must be shaped like training samples", b.name,
        b.shape_text(), a.name, a.shape_text()));
  }
  if (same_scale && a.type.is_byte() != b.type.is_byte()) {
    throw InputError(
        fmt::format("only one of {} and {} holds bytes, which are scaled to 0..1\nsave both with one type",
                    a.name, b.name));
  }
}

void check_augmentation(const Settings& settings, const nn::DataLayout& layout) {
  const nn::Augmentation& augment = settings.data.augment;
  if ((augment.flip || augment.pad_crop > 0 || augment.cutout > 0) && !layout.input.is_spatial()) {
    settings.refuse("data.augment", fmt::format("needs images, but the inputs are {}\nremove it",
                                                nn::describe_sample(layout.input)));
  }
  if (augment.pad_crop > 0 && layout.target.is_spatial() &&
      layout.target.with_channels(1) != layout.input.with_channels(1)) {
    settings.refuse(
        "data.augment.pad_crop",
        fmt::format(
            "cannot move targets of {} along with inputs of {}\nremove it, or give both one height and width",
            nn::describe_sample(layout.target), nn::describe_sample(layout.input)));
  }
}

std::vector<int> first_rows(std::int64_t count) {
  std::vector<int> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

struct Split {
  std::vector<int> train, val;
};

// Takes evenly spaced samples from a shuffle sorted by class, so each class gives its part to within one.
Split split_off_validation(const DataSettings& data, const SampleView& targets, bool by_class) {
  const nn::RandomKey key = nn::random_key(data.split_seed, nn::RandomUse::split);
  std::vector<int> rows = first_rows(targets.array().samples());
  if (data.val_fraction == 0) return {rows, {}};
  std::ranges::sort(rows, {},
                    [&](int row) { return std::pair(by_class ? targets.at(row, 0) : 0, key.at(row).bits); });
  Split split;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const bool is_due = std::llround(static_cast<double>(i + 1) * data.val_fraction) > std::ssize(split.val);
    (is_due ? split.val : split.train).push_back(rows[i]);
  }
  std::ranges::sort(split.train);
  std::ranges::sort(split.val);
  return split;
}

template <class T>
Moments measure(const std::byte* stored, std::int64_t pixels, int channels, double unit) {
  const auto* values = reinterpret_cast<const T*>(stored);
  using Sum = std::conditional_t<std::is_integral_v<T>, std::int64_t, double>;
  std::vector<Sum> sums(channels);
  std::vector<Sum> squares(channels);
  // From the first pixel, to avoid cancellation. In runs, so that few channels still sum in registers.
  constexpr std::int64_t run = 256;
  for (std::int64_t first = 0; first < pixels; first += run) {
    for (int c = 0; c < channels; ++c) {
      Sum sum = 0;
      Sum square = 0;
      for (std::int64_t pixel = first; pixel < std::min(pixels, first + run); ++pixel) {
        const Sum offset = static_cast<Sum>(values[pixel * channels + c]) - values[c];
        sum += offset;
        square += offset * offset;
      }
      sums[c] += sum;
      squares[c] += square;
    }
  }
  Moments moments;
  for (int c = 0; c < channels; ++c) {
    const double offset = static_cast<double>(sums[c]) / static_cast<double>(pixels);
    const double variance = static_cast<double>(squares[c]) / static_cast<double>(pixels) - offset * offset;
    moments.mean.push_back((values[c] + offset) * unit);
    moments.std.push_back(variance > 1e-60 ? std::sqrt(variance) * unit : 1);
  }
  return moments;
}

double unit_of(nn::DType type) { return type == nn::DType::u8 ? 1.0 / 255 : 1; }

Moments input_moments(const Settings& settings, const std::optional<Scaling>& trained_with,
                      const nn::DataLayout& layout, const std::byte* inputs) {
  const int channels = layout.input.c;
  std::optional<Moments> given = settings.data.normalize;
  if (!given && trained_with) {
    if (trained_with->inputs_are_bytes != (layout.input_type == nn::DType::u8)) {
      settings.refuse("model.weights",
                      fmt::format("was trained on inputs that were {}bytes, which are scaled to 0..1, and "
                                  "these are {}\nsave the inputs with the same type, or state data.normalize",
                                  trained_with->inputs_are_bytes ? "" : "not ",
                                  trained_with->inputs_are_bytes ? "not" : "bytes"));
    }
    given = trained_with->inputs;
  }
  if (!given) {
    const auto measure_as = layout.input_type == nn::DType::u8 ? measure<std::uint8_t> : measure<float>;
    return measure_as(inputs, layout.input.with_rows(layout.train_samples).pixels(), channels,
                      unit_of(layout.input_type));
  }
  if (given->mean.size() == 1)
    return {std::vector(channels, given->mean[0]), std::vector(channels, given->std[0])};
  if (std::ssize(given->mean) != channels) {
    settings.refuse(settings.data.normalize ? "data.normalize" : "model.weights",
                    fmt::format("is for {} channels, but the inputs have {}\ngive data.normalize one mean "
                                "and std, or one per channel",
                                given->mean.size(), channels));
  }
  return *given;
}

std::vector<float> scales_then_shifts(const Moments& moments, double unit) {
  std::vector<float> rows;
  for (const double deviation : moments.std) rows.push_back(static_cast<float>(unit / deviation));
  for (std::size_t c = 0; c < moments.mean.size(); ++c)
    rows.push_back(static_cast<float>(-moments.mean[c] / moments.std[c]));
  return rows;
}

Moments target_moments(const Settings& settings, const std::optional<Scaling>& trained_with,
                       const nn::DataLayout& layout, const std::byte* targets) {
  const int channels = layout.target.c;
  if (!settings.train.is_regression() || !settings.data.normalize_targets)
    return {std::vector(channels, 0.0), std::vector(channels, 1.0)};
  if (trained_with && std::ssize(trained_with->targets.mean) == channels) return trained_with->targets;
  return measure<float>(targets, layout.target.with_rows(layout.train_samples).pixels(), channels, 1);
}

// Such as timestamps, whose differences are lost in the 24 bits of a float.
void check_resolution(const Array& array, const Moments& measured) {
  if (array.type.bytes < 4 || (array.type.kind == ElementType::floating && array.type.bytes == 4)) return;
  for (std::size_t c = 0; c < measured.mean.size(); ++c) {
    const bool may_be_constant = measured.std[c] == 1 && std::abs(measured.mean[c]) < 0x1p24;
    if (may_be_constant || measured.std[c] > 0x1p-20 * std::abs(measured.mean[c])) continue;
    throw InputError(
        fmt::format("{}: channel or feature {} lies near {:g} and varies too little for 32-bit numbers to "
                    "tell\nsubtract its mean before saving it",
                    array.name, c, measured.mean[c]));
  }
}

void weigh_classes(const Settings& settings, const std::byte* targets, Dataset& dataset) {
  DataDescription& description = dataset.description;
  const nn::DataLayout& layout = description.layout;
  if (settings.train.loss != nn::LossKind::cross_entropy) return;
  const std::vector<double> totals = class_totals(layout, targets);
  description.class_weights = class_weights(settings, totals);
  const auto empty = std::ranges::find(totals, 0);
  if (empty != totals.end() && settings.data.format != DataSettings::synthetic) {
    dataset.notes.push_back(
        fmt::format("no training sample is in {} of the {} classes, such as class {}; labels count from 0",
                    std::ranges::count(totals, 0), totals.size(), empty - totals.begin()));
  }
}

}  // namespace

std::array<std::size_t, 5> DataDescription::offsets() const {
  std::array<std::size_t, 5> result{};
  for (std::size_t part = 0; part < 4; ++part) {
    const std::size_t samples = part < 2 ? layout.train_samples : layout.val_samples;
    const std::size_t sample_bytes = part % 2 == 0 ? layout.input.size() * size_of(layout.input_type)
                                                   : layout.target.size() * size_of(layout.target_type);
    result[part + 1] = result[part] + nn::round_up(samples * sample_bytes, nn::buffer_alignment);
  }
  return result;
}

nn::TrainingData DataDescription::view(const SharedMemory& samples) const {
  const auto part = [&](std::size_t index) { return samples.data() + offsets()[index]; };
  return {{part(0), part(1)},
          {part(2), part(3)},
          scales_then_shifts(input_moments, unit_of(layout.input_type)),
          scales_then_shifts(target_moments, 1),
          class_weights};
}

Facts Dataset::facts() const {
  const std::array offsets = description.offsets();
  const auto checksum = [&](std::size_t part) {
    return fingerprint_in_parallel({samples.data() + offsets[part], samples.data() + offsets[part + 1]});
  };
  const nn::DataLayout& layout = description.layout;
  const auto sides = [](const nn::Shape& shape) {
    return fmt::format("[{}, {}, {}]", shape.c, shape.h, shape.w);
  };
  return {{"the number of training samples", std::to_string(layout.train_samples)},
          {"the number of validation samples", std::to_string(layout.val_samples)},
          {"the shape of an input", sides(layout.input)},
          {"the shape of an output", sides(layout.output)},
          {"the checksum of the training inputs", checksum(0)},
          {"the checksum of the training targets", checksum(1)},
          {"the checksum of the validation inputs", checksum(2)},
          {"the checksum of the validation targets", checksum(3)}};
}

Dataset load_dataset(const Settings& settings, const std::optional<Scaling>& trained_with) {
  const Sources sources = read_sources(settings);
  const bool channels_last = has_channels_last(settings, sources.train.inputs);
  const auto views_of = [&](const ArrayPair& pair) {
    return Views{{pair.inputs, channels_last}, {pair.targets, channels_last}};
  };
  const Views train = views_of(sources.train);
  const Views val = views_of(sources.val ? *sources.val : sources.train);
  check_alike(train.inputs, val.inputs, true);
  check_alike(train.targets, val.targets, false);

  nn::DataLayout layout{.input = train.inputs.shape(),
                        .input_type = sources.train.inputs.type.is_byte() ? nn::DType::u8 : nn::DType::f32};
  describe_targets(settings, train.targets, sources.val ? &val.targets : nullptr, layout);
  check_augmentation(settings, layout);
  const bool has_one_label = layout.target.size() == 1 && !settings.train.is_regression();
  const Split split = sources.val ? Split{first_rows(sources.train.inputs.samples()),
                                          first_rows(sources.val->inputs.samples())}
                                  : split_off_validation(settings.data, train.targets, has_one_label);
  layout.train_samples = static_cast<int>(split.train.size());
  layout.val_samples = static_cast<int>(split.val.size());
  if (layout.train_samples < settings.train.batch_size) {
    settings.refuse("train.batch_size",
                    fmt::format("is {}, but there are only {} training samples\nlower it to {} or less",
                                settings.train.batch_size, layout.train_samples, layout.train_samples));
  }

  const std::array offsets = DataDescription{layout}.offsets();
  Dataset dataset{{layout}, SharedMemory::create(offsets.back())};
  std::byte* stored = dataset.samples.data();
  train.inputs.copy(split.train, layout.input_type, stored + offsets[0]);
  train.targets.copy(split.train, layout.target_type, stored + offsets[1]);
  val.inputs.copy(split.val, layout.input_type, stored + offsets[2]);
  val.targets.copy(split.val, layout.target_type, stored + offsets[3]);
  dataset.description.input_moments = input_moments(settings, trained_with, layout, stored);
  dataset.description.target_moments = target_moments(settings, trained_with, layout, stored + offsets[1]);
  check_resolution(sources.train.inputs, dataset.description.input_moments);
  check_resolution(sources.train.targets, dataset.description.target_moments);
  weigh_classes(settings, stored + offsets[1], dataset);
  if (layout.val_samples == 0 && settings.data.val_fraction > 0)
    dataset.notes.emplace_back(
        "data.val_fraction is too small to hold out a sample, so nothing is validated");
  return dataset;
}

}  // namespace gputrain
