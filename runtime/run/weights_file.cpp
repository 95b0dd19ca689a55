#include "runtime/run/weights_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

constexpr int format_version = 1;

Json moments_json(const Moments& moments) { return {{"mean", moments.mean}, {"std", moments.std}}; }

nn::Shape shape_from(const Json& json) {
  std::vector<int> sides = json;
  sides.resize(3, 1);
  if (std::ranges::min(sides) < 1 || 1.0 * sides[0] * sides[1] * sides[2] >= 0x1p31)
    throw InputError("a stored shape is damaged\ncopy the file again");
  return {1, sides[1], sides[2], sides[0]};
}

Json mark_json(std::optional<char> mark) { return mark ? Json(std::string{*mark}) : Json(); }

Json encoding_json(const Encoding& encoding) {
  Json columns = Json::array();
  for (const Column& column : encoding.columns)
    columns.push_back(
        {{"name", column.name}, {"categories", column.categories}, {"fill", or_null(column.fill)}});
  return {{"format", encoding.format},
          {"class_names", encoding.class_names},
          {"resize", encoding.image ? Json{{"size", encoding.image->size},
                                           {"crop_fraction", encoding.image->crop_fraction},
                                           {"filter", "bilinear"}}
                                    : Json()},
          {"channels_last", encoding.channels_last},
          {"columns", columns},
          {"target_columns", encoding.target_columns},
          {"id_column", or_null(encoding.id_column)},
          {"missing", encoding.missing},
          {"decimal_mark", mark_json(encoding.decimal_mark)},
          {"delimiter", mark_json(encoding.delimiter)}};
}

Encoding encoding_from(const Json& json) {
  Encoding encoding{json.at("format"),
                    json.at("class_names"),
                    {},
                    json.at("channels_last"),
                    {},
                    json.at("target_columns"),
                    optional_at<std::string>(json, "id_column"),
                    json.at("missing")};
  if (const Json& resize = json.at("resize"); !resize.is_null())
    encoding.image = {resize.at("size"), resize.at("crop_fraction")};
  for (const Json& column : json.at("columns"))
    encoding.columns.push_back(
        {column.at("name"), column.at("categories"), optional_at<double>(column, "fill")});
  if (const auto mark = optional_at<std::string>(json, "decimal_mark"))
    encoding.decimal_mark = *mark == "," ? ',' : '.';
  if (const auto delimiter = optional_at<std::string>(json, "delimiter"))
    encoding.delimiter = (*delimiter)[0];
  return encoding;
}

}  // namespace

void add_tensor(TensorFileContents& file, const std::string& name, const nn::Parameter& parameter,
                const nn::ValueSource& source) {
  const auto write_values = [parameter, source](const ByteSink& sink) {
    for_each_block(parameter, source, [&](std::int64_t /*first*/, std::span<const float> block) {
      const std::vector<float> values = to_torch_order(parameter, block);
      sink({reinterpret_cast<const char*>(values.data()), block.size_bytes()});
    });
  };
  file.tensors[name] = {parameter.torch_shape, write_values};
}

TensorFileContents weights_file_contents(const SavedModel& model, const nn::ValueSource& weights,
                                         std::int64_t step) {
  const auto checked = [weights, step](const nn::Parameter& parameter, std::int64_t first,
                                       std::span<float> values) {
    weights(parameter, first, values);
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
      fail_as_not_finite("weights", step);
  };
  TensorFileContents contents;
  for (const nn::Parameter& parameter : model.parameters) {
    add_tensor(contents, parameter.name, parameter, checked);
    // PyTorch's batch norm expects this counter.
    if (parameter.role == nn::Role::running_mean)
      contents.counters[parameter.layer_name() + ".num_batches_tracked"] = step;
  }
  const nn::DataLayout& layout = model.data.layout;
  const Json description{{"version", format_version},
                         {"step", step},
                         {"model", model.settings.model.yaml},
                         {"loss", model.settings.train.loss_name},
                         {"input_shape", layout.input.sample_dims()},
                         {"output_shape", layout.output.sample_dims()},
                         {"inputs_are_bytes", layout.input_type == nn::DType::u8},
                         {"normalize", moments_json(model.data.input_moments)},
                         {"normalize_targets", moments_json(model.data.target_moments)},
                         {"data", encoding_json(model.data.encoding)}};
  contents.metadata = {{"format", "pt"}, {"gputrain", json_text(description)}};
  return contents;
}

void stage_weights_file(const fs::path& file, const SavedModel& model, const nn::ValueSource& weights,
                        std::int64_t step) {
  StagedFile staged(file);
  write_safetensors(weights_file_contents(model, std::cref(weights), step),
                    [&](std::string_view bytes) { staged.append(bytes); });
  staged.finish();
}

void fail_as_not_finite(const char* what, std::int64_t step) {
  throw RunError(fmt::format(
      "the {} stopped being finite at step {}\nlower optimizer.lr, add a warm-up, or set optimizer.clip_norm",
      what, step));
}

std::optional<Scaling> stored_scaling(const TensorFile& file) {
  if (!file.metadata.contains("gputrain")) return std::nullopt;
  const auto moments = [](const Json& stored) { return Moments{stored.at("mean"), stored.at("std")}; };
  const auto is_sound = [](const Moments& m) {
    return !m.mean.empty() && m.mean.size() == m.std.size() && std::ranges::min(m.std) > 0;
  };
  try {
    const Json stored = parse_json(file.metadata.at("gputrain")).value_or(Json());
    Scaling scaling{moments(stored.at("normalize")), moments(stored.at("normalize_targets")),
                    stored.at("inputs_are_bytes"),
                    stored.contains("data") ? encoding_from(stored["data"]) : Encoding{}};
    scaling.has_scaled_targets = stored.at("loss") == "mse" || stored.at("loss") == "l1";
    const ImageRule rule = scaling.encoding.image.value_or(ImageRule{});
    const bool has_sound_rule =
        rule.size >= 1 && rule.size <= 4096 && rule.crop_fraction >= 0.1 && rule.crop_fraction <= 1;
    if (is_sound(scaling.inputs) && is_sound(scaling.targets) && has_sound_rule) return scaling;
  } catch (const Json::exception&) {
    // The error below covers this case too.
  }
  throw InputError("the description stored in model.weights is damaged\ncopy the file again");
}

StoredModel read_model_file(const fs::path& file) try {
  TensorFile tensors = open_safetensors(file);
  const std::optional<Scaling> scaling = stored_scaling(tensors);
  if (!scaling)
    throw InputError(
        file.string() +
        " was not written by gputrain, so it does not say what model it is\ntrain with it as model.weights");
  const Json stored = parse_json(tensors.metadata.at("gputrain")).value();
  if (stored.at("version") > format_version)
    throw InputError(file.string() + " is from a newer gputrain\nuse that one");
  StoredModel model{file,
                    std::move(tensors),
                    stored.at("model"),
                    stored.at("loss"),
                    shape_from(stored.at("input_shape")),
                    shape_from(stored.at("output_shape")),
                    *scaling};

  if (std::ssize(scaling->inputs.mean) == model.input.c &&
      (!scaling->has_scaled_targets || std::ssize(scaling->targets.mean) == model.output.c))
    return model;
  throw InputError(file.string() + " has a normalisation that does not fit its shapes\ncopy it again");
} catch (const Json::exception&) {
  throw InputError(file.string() + " has a damaged description\ncopy it again");
}

std::map<std::string, std::string> encoding_as_metadata(const Encoding& encoding) {
  const Json all = encoding_json(encoding);
  std::map<std::string, std::string> metadata;
  for (const char* key : {"class_names", "resize", "columns", "target_columns"})
    metadata[key] = json_text(all[key]);
  return metadata;
}

}  // namespace gputrain
