#include "runtime/run/starting_weights.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "nn/layers/lora.hpp"
#include "runtime/hub/model_source.hpp"
#include "runtime/hub/peft_adapter.hpp"
#include "runtime/hub/tensor_names.hpp"
#include "runtime/run/base_model.hpp"
#include "runtime/run/load_weights.hpp"

namespace gputrain {
namespace {

std::vector<std::string> numbers_below(std::int64_t count) {
  std::vector<std::string> names(count);
  for (std::int64_t i = 0; i < count; ++i) names[i] = std::to_string(i);
  return names;
}

IndexMap same_places(std::int64_t count) {
  IndexMap map{static_cast<int>(count), std::vector<int>(count)};
  std::iota(map.sources.begin(), map.sources.end(), 0);
  return map;
}

std::int64_t count_kept(const IndexMap& map) {
  return std::ssize(map.sources) - std::ranges::count(map.sources, IndexMap::absent);
}

// A parameter that the file has with other rows or columns. It is read a row at a time.
struct Rearranged {
  StoredTensor stored;
  IndexMap rows;
  std::optional<IndexMap> columns;

  // Overwrites those of the initial `values` that the file has. A new input's weights start as zero, so that
  // the model at first computes what it did before.
  void read(const nn::Parameter& parameter, std::int64_t first, std::span<float> values) const {
    const std::int64_t row_size = parameter.shape.size() / std::ssize(rows.sources);
    std::vector<float> stored_row(columns ? columns->stored_count : row_size);
    to_torch_order(parameter, values);
    for (std::int64_t at = 0; at < std::ssize(values); at += row_size) {
      const int source = rows.sources[(first + at) / row_size];
      if (source == IndexMap::absent) continue;
      stored.read(source * std::ssize(stored_row), stored_row);
      for (std::int64_t i = 0; i < row_size; ++i) {
        const std::int64_t column = columns ? columns->sources[i] : i;
        values[at + i] = column == IndexMap::absent ? 0 : stored_row[column];
        if (!std::isfinite(values[at + i]))
          throw InputError(parameter.name +
                           " in model.weights holds values that are not finite\nuse other weights");
      }
    }
    from_torch_order(parameter, values);
  }
};

class WeightsAdapter {
 public:
  WeightsAdapter(TensorFile file, const nn::Parameters& parameters, const Settings& settings,
                 const DataDescription& data)
      : file_(std::move(file)),
        parameters_(parameters),
        settings_(settings),
        data_(data),
        trained_with_(stored_preprocessing(file_)) {}

  StartingWeights adapt() {
    if (const std::string prefix = drop_wrapper_prefix(file_, parameters_); !prefix.empty()) {
      notes_.push_back(
          fmt::format("dropped '{}' from the names in model.weights, and any tensor without it", prefix));
    }
    use_canonical_names(file_, parameters_);
    if (trained_with_) inputs_ = match_inputs(trained_with_->schema, data_);
    const auto head =
        std::ranges::find(parameters_.rbegin(), parameters_.rend(), nn::Role::weight, &nn::Parameter::role);
    std::optional<IndexMap> outputs;
    if (head != parameters_.rend() && !data_.layout.has_tokens()) outputs = match_outputs(*head);

    nn::Parameters unchanged;
    nn::Parameters adapted;
    std::map<std::string, Rearranged> rearranged;
    bool is_in_head = false;  // The head is the last layer with a weight, and whatever follows it.
    for (const nn::Parameter& parameter : parameters_) {
      is_in_head |= outputs && parameter.name == head->name;
      const bool has_outputs = is_in_head && parameter.torch_shape.front() == head->torch_shape.front();
      const std::optional<Rearranged> plan =
          plan_rearrangement(parameter, has_outputs ? outputs : std::nullopt);
      (plan ? adapted : unchanged).push_back(parameter);
      if (!plan) continue;
      rearranged.emplace(parameter.name, *plan);
      file_.tensors.erase(parameter.name);
    }
    const auto values = [rearranged = std::move(rearranged),
                         initial = initial_values(adapted, settings_.train.seed),
                         trained = matching_weights(file_, unchanged, settings_)](
                            const nn::Parameter& parameter, std::int64_t first, std::span<float> block) {
      const auto plan = rearranged.find(parameter.name);
      if (plan == rearranged.end()) return trained(parameter, first, block);
      initial(parameter, first, block);
      plan->second.read(parameter, first, block);
    };
    for (const nn::Parameter& parameter : adapted)
      for_each_block(parameter, std::cref(values), [](std::int64_t, std::span<const float>) {});
    return {values, batch_counts_in(file_, 0), notes_};
  }

 private:
  // Returns where the file has each of the model's outputs, or nothing if its last layer is used as it is.
  std::optional<IndexMap> match_outputs(const nn::Parameter& head) {
    const std::int64_t count = head.torch_shape.front();
    const std::string layer = head.layer_name();
    const auto stored = file_.tensors.find(head.name);
    const bool is_present = stored != file_.tensors.end() && !stored->second.shape.empty();
    const auto is_in_file = [&](const nn::Parameter& parameter) {
      return file_.tensors.contains(parameter.name);
    };
    if (!is_present && std::ranges::none_of(parameters_, is_in_file)) return std::nullopt;
    const std::int64_t stored_count = is_present ? stored->second.shape.front() : 0;
    IndexMap map = match_output_names(stored_count, count);
    if (map.sources == same_places(stored_count).sources) return std::nullopt;

    const std::int64_t kept = count_kept(map);
    const std::string note =
        !is_present ? fmt::format("model.weights has no layer {}, so it starts afresh", layer)
        : kept > 0  ? fmt::format("layer {} keeps {} of its {} outputs from model.weights, matched by name{}",
                                  layer, kept, count, kept < count ? "; the others start afresh" : "")
        : stored_count == count
            ? fmt::format("layer {} has other outputs in model.weights, so it starts afresh", layer)
            : fmt::format("layer {} has {} outputs in model.weights and {} here, so it starts afresh", layer,
                          stored_count, count);
    if (head.is_frozen && kept < count)
      settings_.refuse("model.freeze", fmt::format("holds the last layer, but {}\nleave it out", note));
    notes_.push_back(note);
    return map;
  }

  IndexMap match_output_names(std::int64_t stored_count, std::int64_t count) {
    IndexMap none{static_cast<int>(stored_count), std::vector(count, IndexMap::absent)};
    if (trained_with_ && trained_with_->has_scaled_targets != settings_.train.is_regression()) return none;
    const std::vector<std::string> stored_names =
        trained_with_ ? trained_with_->schema.output_names() : std::vector<std::string>();
    const std::vector<std::string>& names = data_.schema.output_names();
    const bool stored_has_names = std::ssize(stored_names) == stored_count;
    const bool has_names = std::ssize(names) == count;
    if (stored_has_names && has_names) return match_names(stored_names, names);
    // Outputs without names are not matched if their counts differ: folder 0 is not ImageNet's class 0.
    if (stored_count != count) return none;
    // Folders and tables may name classes by the numbers that arrays give them, and sort them differently.
    if (trained_with_ && stored_has_names != has_names) {
      IndexMap by_number = match_names(stored_has_names ? stored_names : numbers_below(count),
                                       has_names ? names : numbers_below(count));
      if (count_kept(by_number) == count) return by_number;
    }
    if (stored_has_names != has_names)
      notes_.emplace_back(
          "only one of model.weights and the data names its outputs, so the last layer's are taken to be the "
          "same, in the same order");
    return same_places(count);
  }

  // Returns nothing if the parameter needs no rearranging, or if none would make the file's tensor fit it.
  std::optional<Rearranged> plan_rearrangement(const nn::Parameter& parameter,
                                               const std::optional<IndexMap>& outputs) const {
    const auto found = file_.tensors.find(parameter.name);
    const bool starts_afresh = outputs && count_kept(*outputs) == 0;
    if (found == file_.tensors.end())
      return starts_afresh ? std::optional(Rearranged{{}, *outputs}) : std::nullopt;
    nn::Dims shape = found->second.shape;
    const nn::Dims& wanted = parameter.torch_shape;
    if (shape.size() != wanted.size() || (!outputs && shape == wanted)) return std::nullopt;
    const auto has_new_inputs = [&](std::size_t axis) {
      return shape[axis] != wanted[axis] && shape[axis] == inputs_.stored_count &&
             wanted[axis] == std::ssize(inputs_.sources);
    };
    Rearranged plan{found->second, outputs             ? *outputs
                                   : has_new_inputs(0) ? inputs_
                                                       : same_places(wanted.front())};
    if (shape.front() != plan.rows.stored_count) return std::nullopt;
    shape.front() = wanted.front();
    if (shape.size() == 2 && has_new_inputs(1)) {
      plan.columns = inputs_;
      shape[1] = wanted[1];
    }
    return shape == wanted ? std::optional(std::move(plan)) : std::nullopt;
  }

  TensorFile file_;
  const nn::Parameters& parameters_;
  const Settings& settings_;
  const DataDescription& data_;
  std::optional<Preprocessing> trained_with_;
  IndexMap inputs_;
  std::vector<std::string> notes_;
};

// The file becomes the base of adapters that start afresh.
StartingWeights start_adapters(const TensorFile& file, const nn::Parameters& parameters,
                               const Settings& settings, const DataDescription& data) {
  nn::Parameters own = parameters;
  std::erase_if(own, nn::is_adapter);
  StartingWeights start = WeightsAdapter(file, own, settings, data).adapt();
  const std::optional<std::string> checksum = checksum_of_base(file, parameters);
  if (!checksum)
    settings.refuse("model.lora",
                    "needs its base as it is, and this data has other inputs\nuse model.freeze instead");
  start.base = {.source = settings.model.weights.value_or(""),
                .checksum = *checksum,
                .perishable = file_if_perishable(file)};
  start.values = [trained = start.values, initial = initial_values(parameters, settings.train.seed)](
                     const nn::Parameter& parameter, std::int64_t first, std::span<float> values) {
    (is_adapter(parameter) ? initial : trained)(parameter, first, values);
  };
  return start;
}

// Rows for tokens that the file lacks start as the base's.
nn::ValueSource with_rows_of_base(nn::ValueSource source, std::vector<nn::TokenRows> missing) {
  return [source = std::move(source), missing = std::move(missing)](
             const nn::Parameter& parameter, std::int64_t first, std::span<float> values) {
    const auto found =
        std::ranges::find(missing, parameter.name, [](const nn::TokenRows& each) { return each.rows.name; });
    if (found == missing.end()) return source(parameter, first, values);
    const std::int64_t width = parameter.shape.c;
    for (std::int64_t at = 0; at < std::ssize(values); at += width)
      source(found->table, found->tokens[(first + at) / width] * width, values.subspan(at, width));
  };
}

}  // namespace

std::optional<TensorFile> open_starting_weights(const Settings& settings) {
  if (!settings.model.weights) return std::nullopt;
  return open_weights(*settings.model.weights);
}

std::optional<Preprocessing> preprocessing_of(const TensorFile& file, const Settings& settings) {
  if (file.metadata.contains("gputrain")) return stored_preprocessing(file);
  if (!seems_trained_on_imagenet(file, settings.data.are_photos)) return std::nullopt;
  return Preprocessing{.layout = {.input_type = nn::DType::u8}, .inputs = Normalization::imagenet()};
}

StartingWeights starting_weights(TensorFile file, const nn::Parameters& parameters, const Settings& settings,
                                 const DataDescription& data) {
  const std::optional<BaseModel> base = base_named_in(file);
  std::vector<nn::TokenRows> new_rows = find_token_rows(parameters, settings.model.lora.value_or(nn::Lora{}));
  std::erase_if(new_rows, [&](const nn::TokenRows& each) { return file.tensors.contains(each.rows.name); });
  if (settings.model.lora && !base) {
    StartingWeights start = start_adapters(file, parameters, settings, data);
    start.values = with_rows_of_base(start.values, new_rows);
    return start;
  }
  if (base && !settings.model.lora)
    settings.refuse(
        "model.weights",
        "holds an adapter, and the model has none\nname the run in model.from to train the adapter on, "
        "or merge it first with gputrain export --hf");
  if (base) check_same_adapter(file, parameters, settings.model.lora.value(), settings);
  nn::Parameters stored = without_base(parameters);
  for (const nn::TokenRows& each : new_rows)
    std::erase_if(stored, [&](const nn::Parameter& parameter) { return parameter.name == each.rows.name; });
  StartingWeights start = WeightsAdapter(std::move(file), stored, settings, data).adapt();
  start.values =
      with_rows_of_base(with_base(start.values, start.base = base, parameters, settings), new_rows);
  return start;
}

nn::ValueSource stored_weights(const TensorFile& file, const nn::Parameters& parameters,
                               const Settings& settings) {
  std::optional<BaseModel> base = base_named_in(file);
  if (settings.model.lora) check_same_adapter(file, parameters, *settings.model.lora, settings);
  return with_base(matching_weights(file, without_base(parameters), settings), base, parameters, settings);
}

}  // namespace gputrain
