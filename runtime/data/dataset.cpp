#include "runtime/data/dataset.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/base/text.hpp"
#include "runtime/data/array_dataset.hpp"
#include "runtime/data/augment.hpp"
#include "runtime/data/data_properties.hpp"
#include "runtime/data/host_data.hpp"
#include "runtime/data/image_dataset.hpp"
#include "runtime/data/image_source.hpp"
#include "runtime/data/one_hot.hpp"
#include "runtime/data/targets.hpp"
#include "runtime/data/token_dataset.hpp"
#include "runtime/data/token_stream.hpp"

namespace gputrain {
namespace {

// Checks that a stored model can take the inputs at all, before anything finer is compared.
void check_input_shape(const nn::Shape& found, const nn::Shape& wanted, const Encoding& encoding) {
  if (found == wanted) return;
  const nn::Shape in_other_layout = encoding.is_signal       ? nn::Shape{1, 1, found.c, found.w}
                                    : encoding.channels_last ? nn::Shape{1, found.w, found.c, found.h}
                                                             : nn::Shape{1, found.c, found.h, found.w};
  const char* other_layout = encoding.is_signal       ? (encoding.channels_last ? "ncl" : "nlc")
                             : encoding.channels_last ? "nchw"
                                                      : "nhwc";
  throw InputError(fmt::format(
      "the inputs have the shape {}, and the model's have {}\n{}", nn::format_sample(found),
      nn::format_sample(wanted),
      in_other_layout == wanted
          ? fmt::format("if the array's layout is {0}, add --set data.layout={0}", other_layout)
          : "give it data like that which it was trained on, with the samples along the first axis"));
}

// Replaces the measured moments by the stored ones wherever the map has a source.
Moments with_stored_moments(Moments measured, const Moments& stored, const IndexMap& map) {
  for (std::size_t i = 0; i < map.sources.size() && i < measured.mean.size(); ++i) {
    if (map.sources[i] == IndexMap::absent || map.sources[i] >= std::ssize(stored.mean)) continue;
    measured.mean[i] = stored.mean[map.sources[i]];
    measured.std[i] = stored.std[map.sources[i]];
  }
  return measured;
}

// Chooses the moments that normalise the inputs: those of data.normalize if it is given, else those that the
// starting weights were trained with, else the measured ones.
Moments choose_input_moments(const Settings& settings, const std::optional<Scaling>& trained_with,
                             const DataDescription& data) {
  const nn::DataLayout& layout = data.layout;
  const Moments& measured = data.input_moments;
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
    const IndexMap inputs = match_inputs(trained_with->encoding, data.encoding);
    const bool has_new_categories = std::ssize(inputs.sources) > inputs.stored_count;
    given = has_new_categories ? with_stored_moments(measured, trained_with->inputs, inputs)
                               : trained_with->inputs;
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

// Chooses the moments that normalise a regression's targets: those of the starting weights for each target
// that they were trained on, else the measured ones.
Moments choose_target_moments(const Settings& settings, const std::optional<Scaling>& trained_with,
                              const DataDescription& data) {
  const int channels = data.layout.target.c;
  if (!settings.train.is_regression() || !settings.data.normalize_targets) return Moments::none(channels);
  if (!trained_with || !trained_with->has_scaled_targets) return data.target_moments;
  const std::vector<std::string>& names = trained_with->encoding.target_columns;
  if (names == settings.data.table.targets && std::ssize(trained_with->targets.mean) == channels)
    return trained_with->targets;
  return with_stored_moments(data.target_moments, trained_with->targets,
                             match_names(names, settings.data.table.targets));
}

// Sets the class weights, and adds a note if some class has no training sample.
void set_class_weights(const Settings& settings, const std::vector<double>& totals, Dataset& dataset) {
  if (settings.train.objective.targets != nn::TargetKind::classes) {
    dataset.description.class_weights =
        positive_weights(settings, dataset.description.layout.output.c, totals);
    return;
  }
  const Encoding& encoding = dataset.description.encoding;
  if (std::ranges::max(totals) == 0)
    settings.refuse("data.ignore_label",
                    "and the label -100 leave no training sample a label\ncheck the labels");
  dataset.description.class_weights = class_weights(settings, encoding, totals);
  const auto empty = std::ranges::find(totals, 0);
  if (empty != totals.end() && settings.data.format != DataSettings::synthetic) {
    dataset.notes.push_back(
        fmt::format("no training sample is in {} of the {} classes, such as class {}{}",
                    std::ranges::count(totals, 0), totals.size(), encoding.class_name(empty - totals.begin()),
                    encoding.class_names.empty()
                        ? "; labels count from 0, and data.ignore_label names one that means unlabelled"
                        : ""));
  }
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

RawDataset read_dataset(const Settings& settings, const DataRequest& request) {
  if (settings.data.token) return {load_tokens(settings, request)};
  if (request.use == DataUse::train_on_host_batches) return describe_host_batches(settings);
  return (settings.data.format == DataSettings::images ? load_images : load_arrays)(settings, request);
}

// Completes the description of any data but tokens.
void prepare_numbers(const Settings& settings, const DataRequest& request, bool trains, RawDataset& raw) {
  Dataset& dataset = raw.dataset;
  DataDescription& description = dataset.description;
  if (!trains)
    check_input_shape(description.layout.input, request.trained_with.value().input.value(),
                      description.encoding);
  description.input_moments = choose_input_moments(settings, request.trained_with, description);
  description.target_moments = choose_target_moments(settings, request.trained_with, description);
  if (!trains) return;
  if (const nn::Objective& objective = settings.train.objective;
      objective.needs_class_maps && !description.layout.output.is_spatial())
    settings.refuse("train.loss",
                    "is " + objective.name + ", which needs a class for each pixel\nuse cross_entropy");
  if (!description.encoding.class_names.empty())
    dataset.notes.push_back((settings.data.table.label_separator ? "the labels are " : "the classes are ") +
                            listed_briefly(description.encoding.class_names, 10));
  check_augmentation(settings, description.layout);
  description.pixel_augment = settings.data.pixel_augment;
  set_class_weights(settings, raw.class_totals, dataset);
}

}  // namespace

std::unique_ptr<SampleSource> open_samples(const DataDescription& data, const SharedMemory& memory) {
  if (data.storage == DataDescription::samples) return std::make_unique<StoredSource>(data, memory);
  if (data.storage == DataDescription::table_rows) return open_table_rows(data, memory);
  if (data.storage == DataDescription::token_files) return open_token_files(data, memory);
  return data.storage == DataDescription::array_files ? open_array_files(data, memory)
                                                      : open_images(data, memory);
}

Dataset load_dataset(const Settings& settings, const DataRequest& request) try {
  const bool trains = request.use == DataUse::train || request.use == DataUse::train_on_host_batches;
  if (request.trained_with && request.trained_with->encoding.has_tokens != settings.data.token.has_value())
    settings.refuse(
        "data.format",
        settings.data.token
            ? "gives tokens, and the weights are for other inputs\nuse the weights of a language model"
            : "gives no tokens, and the weights are those of a language model\nuse format: text or tokens");
  RawDataset raw = read_dataset(settings, request);
  Dataset& dataset = raw.dataset;
  const nn::DataLayout& layout = dataset.description.layout;
  Encoding& encoding = dataset.description.encoding;
  dataset.properties.merge(layout_properties(layout));
  dataset.description.targets = settings.train.objective.targets;
  encoding.format = settings.data.format_name;
  encoding.rules = request.rules();
  encoding.is_signal = layout.is_signal;
  encoding.ignore_label = settings.data.ignore_label;
  if (!layout.has_tokens()) prepare_numbers(settings, request, trains, raw);
  if (trains && layout.val_samples == 0 && settings.data.val_fraction > 0)
    dataset.notes.emplace_back(
        "data.val_fraction is too small to hold out a sample with all its copies, so nothing is validated");
  return std::move(dataset);
} catch (const fs::filesystem_error& error) {
  fail_to_read(error);
}

}  // namespace gputrain
