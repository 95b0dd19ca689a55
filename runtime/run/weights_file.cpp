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

Json shape_json(const nn::Shape& shape) {
  return shape.is_spatial() ? Json{shape.c, shape.h, shape.w} : Json::array({shape.c});
}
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

void add_tensors(TensorFile& file, const std::string& prefix, const nn::Parameters& parameters,
                 std::span<const float> flat) {
  for (const nn::Parameter& parameter : parameters.tensors)
    file.tensors[prefix + parameter.name] = {parameter.torch_shape, to_torch_layout(parameter, flat)};
}

TensorFile weights_file(const SavedModel& model, std::span<const float> flat, std::int64_t step) {
  TensorFile contents;
  add_tensors(contents, "", model.parameters, flat);
  for (const nn::Parameter& parameter : model.parameters.tensors) {
    if (parameter.role != nn::Role::running_mean) continue;
    contents.counters[parameter.name.substr(0, parameter.name.rfind('.')) + ".num_batches_tracked"] = step;
  }
  const nn::DataLayout& layout = model.data.layout;
  const Json description{{"version", format_version},
                         {"step", step},
                         {"model", model.settings.model.yaml},
                         {"loss", model.settings.train.loss_name},
                         {"input_shape", shape_json(layout.input)},
                         {"output_shape", shape_json(layout.output)},
                         {"inputs_are_bytes", layout.input_type == nn::DType::u8},
                         {"normalize", moments_json(model.data.input_moments)},
                         {"normalize_targets", moments_json(model.data.target_moments)},
                         {"data", encoding_json(model.data.encoding)}};
  contents.metadata = {{"format", "pt"}, {"gputrain", json_text(description)}};
  return contents;
}

void fail_as_not_finite(const char* what, std::int64_t step) {
  throw RunError(fmt::format(
      "the {} stopped being finite at step {}\nlower optimizer.lr, add a warm-up, or set optimizer.clip_norm",
      what, step));
}

void check_finite(const std::vector<float>& weights, std::int64_t step) {
  if (!std::ranges::all_of(weights, [](float weight) { return std::isfinite(weight); }))
    fail_as_not_finite("weights", step);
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
    // reported below
  }
  throw InputError("the description stored in model.weights is damaged\ncopy the file again");
}

std::optional<Scaling> scaling_of(const TensorFile& file, const Settings& settings) {
  if (file.metadata.contains("gputrain")) return stored_scaling(file);
  const auto has = [&](const char* name, std::size_t axis, std::int64_t side) {
    const auto found = file.tensors.find(name);
    return found != file.tensors.end() && found->second.shape.size() > axis &&
           found->second.shape[axis] == side;
  };
  const bool is_for_imagenet = has("conv1.weight", 1, 3) &&
                               (has("fc.weight", 0, 1000) || settings.data.format == DataSettings::images);
  return is_for_imagenet ? std::optional(Scaling{imagenet_moments(), {}, true}) : std::nullopt;
}

StoredModel describe_model(const fs::path& file, TensorFile tensors) try {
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

StartingWeights starting_weights(TensorFile file, const nn::Parameters& parameters,
                                 const Settings& settings) {
  const auto head = std::find_if(parameters.tensors.rbegin(), parameters.tensors.rend(),
                                 [](const nn::Parameter& p) { return p.role == nn::Role::weight; });
  const auto stored = head != parameters.tensors.rend() ? file.tensors.find(head->name) : file.tensors.end();
  const auto differs_only_in_outputs = [&](const std::vector<std::int64_t>& a,
                                           const std::vector<std::int64_t>& b) {
    return a != b && a.size() == b.size() && std::equal(a.begin() + 1, a.end(), b.begin() + 1);
  };
  if (stored == file.tensors.end() || !differs_only_in_outputs(stored->second.shape, head->torch_shape))
    return {matching_weights(file, parameters, settings)};

  const std::string layer = head->name.substr(0, head->name.rfind('.'));
  const std::string note =
      fmt::format("layer {} has {} outputs in model.weights and {} here, so it starts afresh", layer,
                  stored->second.shape.front(), head->torch_shape.front());
  nn::Parameters fresh;
  for (const nn::Parameter& parameter : parameters.tensors) {
    if (nn::starts_with_parts(parameter.name, layer)) fresh.declare(parameter);
  }
  if (head->is_frozen)
    settings.refuse("model.freeze", fmt::format("holds the last layer, but {}\nleave it out", note));
  add_tensors(file, "", fresh, initial_weights(fresh, settings.train.seed));
  return {matching_weights(file, parameters, settings), note};
}

std::vector<float> matching_weights(const TensorFile& file, const nn::Parameters& parameters,
                                    const Settings& settings) {
  std::vector<float> flat(parameters.size);
  std::vector<std::string> problems;
  for (const nn::Parameter& parameter : parameters.tensors) {
    const auto stored = file.tensors.find(parameter.name);
    if (stored == file.tensors.end()) {
      problems.push_back(parameter.name + " is missing from the file");
    } else if (stored->second.shape != parameter.torch_shape) {
      problems.push_back(fmt::format("{} is [{}] in the file and [{}] in the model", parameter.name,
                                     fmt::join(stored->second.shape, ", "),
                                     fmt::join(parameter.torch_shape, ", ")));
    } else if (!std::ranges::all_of(stored->second.values,
                                    [](float value) { return std::isfinite(value); })) {
      problems.push_back(parameter.name + " holds values that are not finite");
    } else {
      from_torch_layout(parameter, stored->second.values, flat);
    }
  }
  for (const auto& stored : file.tensors) {
    const bool is_of_a_checkpoint =
        file.metadata.contains("gputrain") && stored.first.find('/') != std::string::npos;
    if (!is_of_a_checkpoint &&
        std::ranges::count(parameters.tensors, stored.first, &nn::Parameter::name) == 0)
      problems.push_back(printable(stored.first) + " is not in the model");
  }
  if (problems.empty()) return flat;
  settings.refuse(
      "model.weights",
      fmt::format(
          "does not fit the model\n{}\nuse the model and the classes that these weights were trained with",
          first_lines(problems)));
}

}  // namespace gputrain
