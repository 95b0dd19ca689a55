#include "runtime/data/load_dataset.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/base/text.hpp"
#include "runtime/base/unicode.hpp"
#include "runtime/data/class_weights.hpp"
#include "runtime/data/data_properties.hpp"

namespace gputrain {
namespace {

// Replaces the measured mean and deviation by the stored ones wherever the map has a source.
Normalization with_stored_channels(Normalization measured, const Normalization& stored, const IndexMap& map) {
  for (std::size_t i = 0; i < map.sources.size() && i < measured.mean.size(); ++i) {
    if (map.sources[i] == IndexMap::absent || map.sources[i] >= std::ssize(stored.mean)) continue;
    measured.mean[i] = stored.mean[map.sources[i]];
    measured.std[i] = stored.std[map.sources[i]];
  }
  return measured;
}

// Prefers data.normalize, then the normalisation of the starting weights, and then the measured one.
Normalization choose_input_normalization(const DataJob& job, const DataDescription& data) {
  const std::optional<Preprocessing>& trained_with = job.trained_with;
  const nn::DataLayout& layout = data.layout;
  const Normalization& measured = data.input_normalization;
  const int channels = layout.input.c;
  std::optional<Normalization> given = job.data.normalize;
  if (!given && trained_with) {
    const bool were_bytes = trained_with->layout.input_type == nn::DType::u8;
    if (were_bytes != (layout.input_type == nn::DType::u8)) {
      job.refuse("model.weights",
                 fmt::format("was trained on inputs that were {}bytes, which are scaled to 0..1, and these "
                             "are {}\nsave the inputs with the same type, or state data.normalize",
                             were_bytes ? "" : "not ", were_bytes ? "not" : "bytes"));
    }
    const IndexMap inputs = match_inputs(trained_with->schema, data);
    const bool has_new_categories = std::ssize(inputs.sources) > inputs.stored_count;
    given = has_new_categories ? with_stored_channels(measured, trained_with->inputs, inputs)
                               : trained_with->inputs;
  }
  if (!given) return measured;
  if (given->mean.size() == 1)
    return {std::vector(channels, given->mean[0]), std::vector(channels, given->std[0])};
  if (std::ssize(given->mean) != channels) {
    job.refuse(job.data.normalize ? "data.normalize" : "model.weights",
               fmt::format("is for {} channels, but the inputs have {}\ngive data.normalize one mean and "
                           "std, or one per channel",
                           given->mean.size(), channels));
  }
  return *given;
}

// A regression's target keeps the normalisation of the starting weights if they were trained on it.
Normalization choose_target_normalization(const DataJob& job, const DataDescription& data) {
  const std::optional<Preprocessing>& trained_with = job.trained_with;
  const int channels = data.layout.target.c;
  if (!job.is_regression() || !job.data.normalize_targets) return Normalization::none(channels);
  if (!trained_with || !trained_with->has_scaled_targets) return data.target_normalization;
  const std::vector<std::string>& names = trained_with->schema.target_columns;
  if (names == data.schema.target_columns && std::ssize(trained_with->targets.mean) == channels)
    return trained_with->targets;
  return with_stored_channels(data.target_normalization, trained_with->targets,
                              match_names(names, data.schema.target_columns));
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

void settle_normalization(const DataJob& job, DataDescription& data) {
  if (!job.trains() && data.layout.input != job.trained_with.value().layout.input)
    throw InputError(fmt::format(
        "the inputs have the shape {}, and the model's have {}\ngive it data like that which it was trained "
        "on, with the samples along the first axis",
        nn::format_sample(data.layout.input), nn::format_sample(job.trained_with.value().layout.input)));
  data.input_normalization = choose_input_normalization(job, data);
  data.target_normalization = choose_target_normalization(job, data);
}

void check_suits_a_rank(const DataJob& job) {
  const DataSettings& data = job.data;
  if (!data.comes_from_host())
    job.refuse("data.format",
               "must be host for a Rank, which reads no files\nwrite data: {format: host, shape: [...], "
               "target_shape: [...]}");
  if (job.target_weights.balance_classes)
    job.refuse(
        "train.class_weights",
        "is balanced, but a Rank cannot count the classes beforehand\ngive the weights, like {0: 1, 1: 5}");
  if (job.target_weights.balance_positives)
    job.refuse("train.pos_weight",
               "is balanced, but a Rank cannot count the labels beforehand\ngive a number for each");
  if (data.samples > 0 && data.samples < job.batch_size)
    job.refuse("data.samples", "is less than train.batch_size\ngive the samples of one epoch over all ranks");
}

}  // namespace

IndexMap match_inputs(const DataSchema& stored, const DataDescription& now) {
  const auto match = kind_of(now.schema.format, now.layout.has_tokens()).match_inputs;
  return match != nullptr ? match(stored, now.schema) : IndexMap{};
}

IndexMap match_names(const std::vector<std::string>& stored, const std::vector<std::string>& now) {
  const NameIndex index(stored);
  IndexMap map{static_cast<int>(stored.size())};
  for (const std::string& name : now) {
    const std::optional<std::size_t> found = index.find(name);
    map.sources.push_back(found ? static_cast<int>(*found) : IndexMap::absent);
  }
  return map;
}

std::unique_ptr<SampleSource> open_samples(const DataDescription& data, const SharedMemory& memory) {
  const auto open = kind_of(data.schema.format, data.layout.has_tokens()).open;
  return open != nullptr ? open(data, memory) : std::make_unique<StoredSource>(data, memory);
}

Dataset load_dataset(const DataJob& job) try {
  const bool has_tokens = job.data.has_tokens;
  if (job.trained_with && job.trained_with->layout.has_tokens() != has_tokens)
    job.refuse(
        "data.format",
        has_tokens
            ? "gives tokens, and the weights are for other inputs\nuse the weights of a language model"
            : "gives no tokens, and the weights are those of a language model\nuse format: text or tokens");
  if (job.use == DataUse::train_on_host_batches) check_suits_a_rank(job);
  Dataset dataset = kind_of(job.data.format, has_tokens).load(job);
  DataDescription& data = dataset.description;
  dataset.properties.merge(layout_properties(data.layout));
  data.targets = job.targets;
  data.schema.format = job.data.format;
  data.schema.rules = job.rules();
  data.schema.ignore_label = job.data.ignore_label;
  if (!has_tokens) settle_normalization(job, data);
  if (!job.trains()) return dataset;
  if (!data.schema.class_names.empty())
    dataset.notes.push_back((job.data.is_multi_label ? "the labels are " : "the classes are ") +
                            listed_briefly(data.schema.class_names, 10));
  if (!has_tokens) set_class_weights(job, dataset);
  if (data.layout.val_samples == 0 && job.data.val_fraction > 0)
    dataset.notes.emplace_back(
        "data.val_fraction is too small to hold out a sample with all its copies, so nothing is validated");
  return dataset;
} catch (const fs::filesystem_error& error) {
  fail_to_read(error);
}

}  // namespace gputrain
