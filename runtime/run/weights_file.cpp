#include "runtime/run/weights_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"
#include "runtime/config/model_source.hpp"
#include "runtime/config/text_rule.hpp"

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

Json mark_json(std::optional<char> mark) { return mark ? Json(std::string{*mark}) : Json(); }

Json encoding_json(const Encoding& encoding) {
  Json columns = Json::array();
  for (const Column& column : encoding.columns) {
    columns.push_back({{"name", column.name}, {"categories", column.categories}, {"fill", column.fill}});
    if (column.dates)
      columns.back()["dates"] = {
          {"order", date_order_names.at(static_cast<std::size_t>(column.dates->order))},
          {"origin", column.dates->origin}};
  }
  Json resize;
  if (const std::optional<ImageRule>& rule = encoding.image) {
    resize = {{"size", rule->size.h == rule->size.w ? Json(rule->size.h) : Json{rule->size.h, rule->size.w}},
              {"crop_fraction", rule->crop_fraction},
              {"filter", rule->is_bicubic ? "bicubic" : "bilinear"}};
    if (rule->rounds_offset_down) resize["crop_offset"] = "down";
    if (rule->squashes) resize["crop_mode"] = "squash";
    if (rule->levels) resize["levels"] = {rule->levels->black, rule->levels->white};
  }
  Json json{{"format", encoding.format},
            {"rules", encoding.rules},
            {"class_names", encoding.class_names},
            {"ignore_label", encoding.ignore_label},
            {"resize", resize},
            {"channels_last", encoding.channels_last},
            {"columns", columns},
            {"target_columns", encoding.target_columns},
            {"id_column", encoding.id_column},
            {"missing", encoding.missing},
            {"missing_values", encoding.missing_values},
            {"decimal_mark", mark_json(encoding.decimal_mark)},
            {"delimiter", mark_json(encoding.delimiter)},
            {"encoding", encoding.text_encoding},
            {"headerless_columns", encoding.headerless_columns}};
  if (encoding.is_signal) json["is_signal"] = true;
  if (encoding.masks) json["masks"] = {{"white_is_one", encoding.masks->white_is_one}};
  if (encoding.image_column) json["image_column"] = *encoding.image_column;
  if (encoding.label_separator) json["label_separator"] = *encoding.label_separator;
  if (encoding.has_tokens)
    json["tokens"] = {{"end_token", encoding.end_token < 0 ? Json() : Json(encoding.end_token)},
                      {"examples", encoding.has_examples}};
  return json;
}

Column column_from(const Json& json) {
  Column column{json.at("name"), json.at("categories"), optional_at<double>(json, "fill")};
  if (!json.contains("dates")) return column;
  const auto order = std::ranges::find(date_order_names, json["dates"].at("order").get<std::string>()) -
                     date_order_names.begin();
  column.dates = {static_cast<DateOrder>(order % std::ssize(date_order_names)), json["dates"].at("origin")};
  return column;
}

Encoding encoding_from(const Json& json) {
  const int rules = json.value("rules", static_cast<int>(DataRules::original));
  if (rules < static_cast<int>(DataRules::original) || rules > static_cast<int>(DataRules::current))
    throw InputError("the weights prepare their data by the rules of a newer gputrain\nuse that one");
  Encoding encoding{.format = json.at("format"),
                    .class_names = json.at("class_names"),
                    .channels_last = json.at("channels_last"),
                    .rules = static_cast<DataRules>(rules),
                    .ignore_label = optional_at<std::string>(json, "ignore_label"),
                    .target_columns = json.at("target_columns"),
                    .id_column = optional_at<std::string>(json, "id_column"),
                    .missing = json.at("missing"),
                    .missing_values = optional_at<std::vector<std::string>>(json, "missing_values"),
                    .text_encoding = optional_at<std::string>(json, "encoding"),
                    .headerless_columns = optional_at<int>(json, "headerless_columns")};
  if (const Json& resize = json.at("resize"); !resize.is_null()) {
    const Json& size = resize.at("size");
    encoding.image = {size.is_array() ? nn::Extent{size.at(0), size.at(1)} : nn::Extent{size, size},
                      resize.at("crop_fraction"),
                      {},
                      resize.value("filter", "") == "bicubic",
                      resize.value("crop_offset", "") == "down",
                      resize.value("crop_mode", "") == "squash"};
    if (resize.contains("levels")) encoding.image->levels = {resize["levels"].at(0), resize["levels"].at(1)};
  }
  encoding.has_tokens = json.contains("tokens");
  if (encoding.has_tokens) encoding.end_token = optional_at<int>(json["tokens"], "end_token").value_or(-1);
  encoding.has_examples = encoding.has_tokens && json["tokens"].value("examples", false);
  encoding.is_signal = json.value("is_signal", false);
  if (json.contains("masks")) encoding.masks = MaskRule{json["masks"].at("white_is_one").get<bool>()};
  encoding.image_column = optional_at<std::string>(json, "image_column");
  encoding.label_separator = optional_at<std::string>(json, "label_separator");
  std::ranges::transform(json.at("columns"), std::back_inserter(encoding.columns), column_from);
  if (const auto mark = optional_at<std::string>(json, "decimal_mark"))
    encoding.decimal_mark = *mark == "," ? ',' : '.';
  if (const auto delimiter = optional_at<std::string>(json, "delimiter"))
    encoding.delimiter = (*delimiter)[0];
  return encoding;
}

// PyTorch counts every forward pass in training, and a frozen batch norm takes part in none.
std::int64_t batches_tracked(const SavedModel& model, const nn::Parameter& running_mean,
                             const std::string& name, std::int64_t step) {
  if (model.data.encoding.rules == DataRules::original) return step;
  const BatchCounts& counts = model.batch_counts;
  const std::int64_t earlier = counts.by_name.contains(name) ? counts.by_name.at(name) : 0;
  const int passes = running_mean.is_frozen ? 0 : model.settings.train.accumulate;
  return std::max<std::int64_t>(0, earlier + (step - counts.step) * passes);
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
                   {"normalize", model.data.input_moments},
                   {"normalize_targets", model.data.target_moments},
                   {"data", encoding_json(model.data.encoding)}};
  if (!model.data_properties.empty()) description["data_properties"] = model.data_properties;
  // A reader may lack the plugin that defines the loss.
  if (!model.settings.model.plugins.empty())
    description["is_regression"] = model.settings.train.is_regression();
  if (const std::optional<TextRule>& text = model.data.encoding.text)
    store_text_rule(*text, contents, description);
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

std::optional<Scaling> stored_scaling(const TensorFile& file) {
  if (!file.metadata.contains("gputrain")) return std::nullopt;

  const auto is_sound = [](const Moments& m) {
    return !m.mean.empty() && m.mean.size() == m.std.size() && std::ranges::min(m.std) > 0;
  };
  try {
    const Json stored = parse_json(file.metadata.at("gputrain")).value_or(Json());
    Scaling scaling{
        stored.at("normalize"), stored.at("normalize_targets"), stored.at("inputs_are_bytes"),
        stored.contains("data") ? encoding_from(stored["data"]) : Encoding{.rules = DataRules::original}};
    scaling.encoding.text = stored_text_rule(file, stored);
    scaling.input = shape_from(stored.at("input_shape"));
    scaling.output = shape_from(stored.at("output_shape"));
    const std::string loss = stored.at("loss");
    scaling.has_scaled_targets =
        stored.value("is_regression", nn::objective_table().contains(loss) &&
                                          nn::objective_table().at(loss).targets == nn::TargetKind::values);
    const ImageRule rule = scaling.encoding.image.value_or(ImageRule{});
    const bool has_sound_rule = std::min(rule.size.h, rule.size.w) >= 1 &&
                                std::max(rule.size.h, rule.size.w) <= ImageRule::max_side &&
                                rule.crop_fraction >= 0.1 && rule.crop_fraction <= 1 &&
                                (!rule.levels || rule.levels->black < rule.levels->white);
    if (is_sound(scaling.inputs) && is_sound(scaling.targets) && has_sound_rule) return scaling;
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
  const fs::path& path = file.input->path();
  const fs::path copy = run_folder_of(path).value_or(fs::absolute(path).parent_path()) / named.name_of_copy();
  if (FileStamp::of(copy).size >= 0) named.kept = copy;
  return named;
} catch (const Json::exception&) {
  throw InputError("the name of the adapter's base is damaged\ncopy the file again");
}

nn::DataLayout StoredModel::layout() const {
  nn::DataLayout result =
      scaling.encoding.has_tokens
          ? nn::DataLayout::of_tokens(input.w, output.c)
          : nn::DataLayout{input, output, output, scaling.inputs_are_bytes ? nn::DType::u8 : nn::DType::f32,
                           nn::DType::f32};
  result.mode = nn::DataMode::hosted;
  result.is_signal = scaling.encoding.is_signal;
  result.end_token = scaling.encoding.end_token;
  return result;
}

StoredModel read_model_file(const fs::path& source) try {
  TensorFile tensors = open_weights(source, true);
  const fs::path file = weights_of(source);
  const std::optional<Scaling> scaling = stored_scaling(tensors);
  if (!scaling)
    throw InputError(
        file.string() +
        " was not written by gputrain, so it does not say what model it is\ntrain with it as model.weights");
  const Json stored = parse_json(tensors.metadata.at("gputrain")).value();
  if (stored.at("version") > format_version)
    throw InputError(file.string() + " is from a newer gputrain\nuse that one");
  check_only_describes_a_model(stored.at("model"), file);
  StoredModel model{file,
                    is_published(source) ? pinned(source) : file,
                    std::move(tensors),
                    stored.at("model"),
                    stored.at("loss"),
                    shape_from(stored.at("input_shape")),
                    shape_from(stored.at("output_shape")),
                    *scaling,
                    stored.value("data_properties", Properties())};

  if (std::ssize(scaling->inputs.mean) == model.input.c &&
      (!scaling->has_scaled_targets || std::ssize(scaling->targets.mean) == model.output.c))
    return model;
  throw InputError(file.string() + " has a normalisation that does not fit its shapes\ncopy it again");
} catch (const Json::exception&) {
  throw InputError(source.string() + " has a damaged description\ncopy it again");
}

std::map<std::string, std::string> encoding_as_metadata(const Encoding& encoding) {
  const Json all = encoding_json(encoding);
  std::map<std::string, std::string> metadata;
  for (const char* key : {"class_names", "resize", "columns", "target_columns"})
    metadata[key] = json_text(all[key]);
  return metadata;
}

}  // namespace gputrain
