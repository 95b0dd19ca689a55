#include "runtime/run/weights_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "nn/core/logits.hpp"
#include "runtime/base/json.hpp"
#include "runtime/hub/model_source.hpp"

namespace gputrain {
namespace {

constexpr int format_version = 1;

nn::Shape shape_from(const Json& json) {
  std::vector<int> sides = json;
  sides.resize(3, 1);
  if (std::ranges::min(sides) < 1 || 1.0 * sides[0] * sides[1] * sides[2] >= 0x1p31)
    throw InputError("a stored shape is damaged\ncopy the file again");
  return {1, sides[1], sides[2], sides[0]};
}

// The file's description stores the schema's fields and its state together, in the object `data`.
void store_schema(const DataDescription& data, TensorFileContents& file, Json& description) {
  const DataSchema& schema = data.schema;
  description["data"] =
      DataSchema{schema.format, schema.rules, schema.class_names, schema.target_columns, schema.ignore_label};
  for (const char* key : {"state", "attachment"}) description["data"].erase(key);
  description["data"].update(schema.state);
  for (const auto& [name, kind] : kind_table()) {
    if (kind.store != nullptr) kind.store(data, file, description);
  }
}

// The first release stored no rules, and some of its files have no `data` at all.
DataSchema restore_schema(const Json& description) {
  Json state = description.value("data", Json{{"format", "npy"}});
  Json fields = pick(state, {"format", "rules", "class_names", "target_columns", "ignore_label"});
  if (description.contains("data")) require_keys(fields, {"format", "class_names", "target_columns"});
  for (const auto& field : fields.items()) state.erase(field.key());
  fields.emplace("rules", DataRules::original);
  auto schema = fields.get<DataSchema>();
  if (schema.rules < DataRules::original || schema.rules > DataRules::current)
    throw InputError("the weights prepare their data by the rules of a newer gputrain\nuse that one");
  schema.state.update(state);
  return schema;
}

// PyTorch counts every forward pass in training, and a frozen batch norm takes part in none.
std::int64_t batches_tracked(const SavedModel& model, const nn::Parameter& running_mean,
                             const std::string& name, std::int64_t step) {
  if (model.data.schema.rules == DataRules::original) return step;
  const BatchCounts& counts = model.batch_counts;
  const std::int64_t earlier = counts.by_name.contains(name) ? counts.by_name.at(name) : 0;
  const int passes = running_mean.is_frozen ? 0 : model.settings.train.accumulate;
  return std::max<std::int64_t>(0, earlier + (step - counts.step) * passes);
}

}  // namespace

void add_tensor(TensorFileContents& file, const std::string& name, const nn::Parameter& parameter,
                const nn::ValueSource& source) {
  const auto read = [parameter, source](std::int64_t first, std::span<float> values) {
    source(parameter, first, values);
    to_torch_order(parameter, values);
  };
  file.tensors[name] = {parameter.torch_shape, block_size_of(parameter), read};
}

TensorFileContents weights_file_contents(const SavedModel& model, const nn::ValueSource& weights,
                                         std::int64_t step) {
  const auto checked = [weights, step](const nn::Parameter& parameter, std::int64_t first,
                                       std::span<float> values) {
    weights(parameter, first, values);
    if (!nn::are_finite(values)) fail_as_not_finite("weights", step);
  };
  TensorFileContents contents{.threads = model.threads};
  for (const nn::Parameter& parameter : without_base(model.parameters)) {
    add_tensor(contents, parameter.name, parameter, checked);
    // PyTorch's batch norm expects this counter.
    if (parameter.role != nn::Role::running_mean) continue;
    const std::string name = parameter.layer_name() + ".num_batches_tracked";
    contents.counters[name] = batches_tracked(model, parameter, name, step);
  }
  const nn::DataLayout& layout = model.data.layout;
  Json description{{"version", format_version},
                   {"step", step},
                   {"model", model.settings.model.yaml},
                   {"loss", model.settings.train.objective.name},
                   {"input_shape", layout.input.sample_dims()},
                   {"output_shape", layout.output.sample_dims()},
                   {"inputs_are_bytes", layout.input_type == nn::DType::u8},
                   {"normalize", model.data.input_normalization},
                   {"normalize_targets", model.data.target_normalization}};
  store_schema(model.data, contents, description);
  description["precision"] = precision_of_validation(model.precision);
  if (!model.data_properties.empty()) description["data_properties"] = model.data_properties;
  // A reader may lack the plugin that defines the loss.
  if (!model.settings.model.plugins.empty())
    description["is_regression"] = model.settings.train.is_regression();
  if (model.settings.model.lora) {
    const BaseModel base = model.base.value_or(BaseModel{.seed = model.settings.train.seed});
    description["base"] = base.source.empty() ? Json{{"seed", base.seed}}
                                              : Json{{"source", base.source}, {"checksum", base.checksum}};
  }
  contents.metadata = {{"format", "pt"}, {"gputrain", json_text(description)}};
  return contents;
}

void stage_weights_file(const fs::path& file, const SavedModel& model, const nn::ValueSource& weights,
                        std::int64_t step) {
  stage_with_checksum(file, weights_file_contents(model, std::cref(weights), step));
}

void check_header_fits(const SavedModel& model) {
  constexpr std::size_t room_for_the_rest = 16 << 20;  // For the tensors' entries, and a checkpoint's config.
  if (json_text(weights_file_contents(model, nullptr, 0).metadata).size() + room_for_the_rest <=
      max_safetensors_header)
    return;
  model.settings.refuse(
      "data",
      "has more columns, categories or classes than the header of a weights file can describe\nuse fewer");
}

void fail_as_not_finite(const char* what, std::int64_t step) {
  throw RunError(fmt::format(
      "the {} stopped being finite at step {}\nlower optimizer.lr, add a warm-up, or set optimizer.clip_norm",
      what, step));
}

std::optional<Preprocessing> stored_preprocessing(const TensorFile& file) {
  if (!file.metadata.contains("gputrain")) return std::nullopt;

  const auto is_sound = [](const Normalization& m) {
    return !m.mean.empty() && m.mean.size() == m.std.size() && std::ranges::min(m.std) > 0;
  };
  try {
    const Json stored = parse_json(file.metadata.at("gputrain")).value_or(Json());
    const nn::Shape output = shape_from(stored.at("output_shape"));
    const nn::DType input_type = stored.at("inputs_are_bytes").get<bool>() ? nn::DType::u8 : nn::DType::f32;
    const std::string loss = stored.at("loss");
    const bool is_regression = nn::objective_table().contains(loss) &&
                               nn::objective_table().at(loss).targets == nn::TargetKind::values;
    Preprocessing model{{shape_from(stored.at("input_shape")), output, output, input_type, nn::DType::f32},
                        stored.at("normalize"),
                        stored.at("normalize_targets"),
                        stored.value("is_regression", is_regression),
                        restore_schema(stored)};
    for (const auto& [name, kind] : kind_table()) {
      if (kind.restore != nullptr) kind.restore(file, stored, model);
    }
    model.layout.mode = nn::DataMode::hosted;
    if (is_sound(model.inputs) && is_sound(model.targets)) return model;
  } catch (const Json::exception&) {
    // The error below covers this case too.
  }
  throw InputError("the description stored in model.weights is damaged\ncopy the file again");
}

std::optional<BaseModel> base_named_in(const TensorFile& file) try {
  if (!file.metadata.contains("gputrain")) return std::nullopt;
  const Json description = parse_json(file.metadata.at("gputrain")).value_or(Json());
  if (!description.contains("base")) return std::nullopt;
  const Json& base = description["base"];
  if (base.contains("seed")) return BaseModel{.seed = base["seed"]};
  BaseModel named{base.at("source"), base.at("checksum")};
  if (!file.input || named.checksum.find('/') != std::string::npos) return named;
  const fs::path copy = folder_for(file.input->path()) / named.name_of_copy();
  if (FileStamp::of(copy).size >= 0) named.kept = copy;
  return named;
} catch (const Json::exception&) {
  throw InputError("the name of the adapter's base is damaged\ncopy the file again");
}

StoredModel read_model_file(const fs::path& source) try {
  TensorFile tensors = open_weights(source, true);
  const fs::path file = weights_of(source);
  const std::optional<Preprocessing> preprocessing = stored_preprocessing(tensors);
  if (!preprocessing)
    throw InputError(
        file.string() +
        " was not written by gputrain, so it does not say what model it is\ntrain with it as model.weights");
  const Json stored = parse_json(tensors.metadata.at("gputrain")).value();
  if (stored.at("version") > format_version)
    throw InputError(file.string() + " is from a newer gputrain\nuse that one");
  check_only_describes_a_model(stored.at("model"), file);
  StoredModel model{*preprocessing,
                    file,
                    is_published(source) ? pinned(source) : file,
                    std::move(tensors),
                    stored.at("model"),
                    stored.at("loss"),
                    stored.value("data_properties", Properties()),
                    stored.value("precision", is_published(source) ? "auto" : "")};
  if (!std::set<std::string>{"", "auto", "bf16", "fp16", "tf32", "fp32"}.contains(model.precision))
    throw InputError(file.string() + " names an unknown precision\ncopy it again");
  if (std::ssize(model.inputs.mean) == model.layout.input.c &&
      (!model.has_scaled_targets || std::ssize(model.targets.mean) == model.layout.output.c))
    return model;
  throw InputError(file.string() + " has a normalisation that does not fit its shapes\ncopy it again");
} catch (const Json::exception&) {
  throw InputError(source.string() + " has a damaged description\ncopy it again");
}

}  // namespace gputrain
