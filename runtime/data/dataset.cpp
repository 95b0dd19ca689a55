#include "runtime/data/dataset.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/base/text.hpp"
#include "runtime/data/array_dataset.hpp"
#include "runtime/data/data_properties.hpp"
#include "runtime/data/host_data.hpp"
#include "runtime/data/image_dataset.hpp"
#include "runtime/data/targets.hpp"

namespace gputrain {
namespace {

void check_augmentation(const Settings& settings, const nn::DataLayout& layout) {
  const nn::Augmentation& augment = settings.data.augment;
  if ((augment.flip || augment.pad_crop > 0 || augment.cutout > 0) && !layout.input.is_spatial()) {
    settings.refuse("data.augment", fmt::format("needs images, but the inputs are {}\nremove it",
                                                nn::format_sample(layout.input)));
  }
  if (augment.pad_crop > 0 && layout.target.is_spatial() &&
      layout.target.with_channels(1) != layout.input.with_channels(1)) {
    settings.refuse(
        "data.augment.pad_crop",
        fmt::format(
            "cannot move targets of {} along with inputs of {}\nremove it, or give both one height and width",
            nn::format_sample(layout.target), nn::format_sample(layout.input)));
  }
}

// Chooses the moments that normalise the inputs: those of data.normalize if it is given, else those that the
// starting weights were trained with, else the measured ones.
Moments choose_input_moments(const Settings& settings, const std::optional<Scaling>& trained_with,
                             const nn::DataLayout& layout, const Moments& measured) {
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
  if (!given) return measured;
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

// Chooses the moments that normalise a regression's targets: those of the starting weights if they were
// trained on the same targets, else the measured ones.
Moments choose_target_moments(const Settings& settings, const std::optional<Scaling>& trained_with,
                              const nn::DataLayout& layout, const Moments& measured) {
  const int channels = layout.target.c;
  if (!settings.train.is_regression() || !settings.data.normalize_targets) return Moments::none(channels);
  const bool has_same_targets = trained_with && trained_with->has_scaled_targets &&
                                std::ssize(trained_with->targets.mean) == channels &&
                                trained_with->encoding.target_columns == settings.data.table.targets;
  if (has_same_targets) return trained_with->targets;
  return measured;
}

// Sets the class weights, and adds a note if some class has no training sample.
void set_class_weights(const Settings& settings, const std::vector<double>& totals, Dataset& dataset) {
  if (settings.train.loss != nn::LossKind::cross_entropy) return;
  const Encoding& encoding = dataset.description.encoding;
  dataset.description.class_weights = class_weights(settings, encoding, totals);
  const auto empty = std::ranges::find(totals, 0);
  if (empty != totals.end() && settings.data.format != DataSettings::synthetic) {
    dataset.notes.push_back(fmt::format("no training sample is in {} of the {} classes, such as class {}{}",
                                        std::ranges::count(totals, 0), totals.size(),
                                        encoding.class_name(empty - totals.begin()),
                                        encoding.class_names.empty() ? "; labels count from 0" : ""));
  }
}

std::string describe_classes(std::vector<std::string> names) {
  constexpr std::size_t max_items = 10;
  if (const std::size_t count = names.size(); count > max_items) {
    names.resize(max_items);
    names.back() = fmt::format("{} more", count - (max_items - 1));
  }
  return "the classes are " + listed(names, "and");
}

// Checkpoints store these values, so their spelling must not change.
Properties layout_properties(const nn::DataLayout& layout) {
  const auto sides = [](const nn::Shape& shape) {
    return fmt::format("[{}, {}, {}]", shape.c, shape.h, shape.w);
  };
  return {{data_key::train_samples, std::to_string(layout.train_samples)},
          {data_key::val_samples, std::to_string(layout.val_samples)},
          {data_key::input_shape, sides(layout.input)},
          {data_key::output_shape, sides(layout.output)}};
}

}  // namespace

std::unique_ptr<SampleSource> open_samples(const DataDescription& data, const SharedMemory& memory) {
  if (data.storage == DataDescription::samples) return std::make_unique<StoredSource>(data, memory);
  return data.storage == DataDescription::array_files ? open_array_files(data, memory)
                                                      : open_images(data, memory);
}

Dataset load_dataset(const Settings& settings, const std::optional<Scaling>& trained_with, DataUse use) try {
  const Encoding trained_encoding = trained_with ? trained_with->encoding : Encoding{};
  const bool is_hosted = use == DataUse::train_on_host_batches;
  RawDataset raw = is_hosted ? describe_host_batches(settings)
                             : (settings.data.format == DataSettings::images ? load_images : load_arrays)(
                                   settings, trained_encoding, use);
  Dataset& dataset = raw.dataset;
  DataDescription& description = dataset.description;
  const nn::DataLayout& layout = description.layout;
  dataset.properties.merge(layout_properties(layout));
  description.encoding.format = settings.data.format_name;
  description.input_moments = choose_input_moments(settings, trained_with, layout, description.input_moments);
  description.target_moments =
      choose_target_moments(settings, trained_with, layout, description.target_moments);
  if (use != DataUse::train && !is_hosted) return std::move(dataset);
  if (!description.encoding.class_names.empty())
    dataset.notes.push_back(describe_classes(description.encoding.class_names));
  check_augmentation(settings, layout);
  set_class_weights(settings, raw.class_totals, dataset);
  if (layout.val_samples == 0 && settings.data.val_fraction > 0)
    dataset.notes.emplace_back(
        "data.val_fraction is too small to hold out a sample, so nothing is validated");
  return std::move(dataset);
} catch (const fs::filesystem_error& error) {
  fail_to_read(error);
}

}  // namespace gputrain
