// Reads the config's `data` section.
#include <algorithm>

#include "runtime/config/model_source.hpp"
#include "runtime/config/sections.hpp"
#include "runtime/config/text_rule.hpp"
#include "runtime/formats/text_file.hpp"

namespace gputrain {
namespace {

ArrayFiles read_array_files(const Value& value) {
  if (!value.is(Node::map)) value.fail_as_not("a map like {inputs: x.npy, targets: y.npy}");
  value.allow({"inputs", "targets"});
  return {value["inputs"].path(), value["targets"].path()};
}

// Returns nothing for `auto`, which means that the moments are measured from the data.
std::optional<Moments> read_normalization(const Value& value) {
  if (!value.is(Node::map)) {
    return value.choice<std::optional<Moments>>(
        {{"auto", std::nullopt}, {"none", Moments{{0}, {1}}}, {"imagenet", imagenet_moments()}});
  }
  value.allow({"mean", "std"});
  Moments moments;
  for (const Value& mean : value["mean"].items()) moments.mean.push_back(mean.number(any_number));
  for (const Value& deviation : value["std"].items()) moments.std.push_back(deviation.number({1e-30, 1e30}));
  if (moments.mean.empty() || moments.mean.size() != moments.std.size()) {
    value.fail(
        "needs a mean and a std of the same length\nwrite {mean: [0.5], std: [0.25]}, with one value, or one "
        "per channel");
  }
  return moments;
}

std::vector<std::string> read_names(const Value& list) {
  std::vector<std::string> names;
  for (const Value& name : list.items()) names.push_back(name.text());
  return names;
}

std::optional<std::string> read_encoding(const Value& value) {
  if (!value) return std::nullopt;
  if (!is_known_encoding(value.text()))
    value.fail_as_not("the name of an encoding, like cp1252 or shift_jis", "`iconv --list` has them all");
  return value.text();
}

TableSettings read_table(const Value& section) {
  TableSettings table{section["train"].path()};
  if (const Value val = section["val"]) table.val = val.path();
  table.targets = read_names(section["target"]);
  if (table.targets.empty()) section["target"].fail("is missing\nname the column to learn");
  if (section.has("image_column")) {
    table.id = table.image_column = section["image_column"].text();
  } else {
    if (const Value id = section["id"]) table.id = id.text();
    table.ignore = read_names(section["ignore"]);
    table.categorical = read_names(section["categorical"]);
    if (section.has("numeric")) table.numeric = read_names(section["numeric"]);
  }
  if (section.has("label_separator")) table.label_separator = section["label_separator"].text();
  if (table.label_separator && (table.label_separator->empty() || table.targets.size() > 1))
    section["label_separator"].fail(
        "must be the text between the labels of one data.target column, like ';' or ' '");
  if (section.has("date_order"))
    table.date_order = section["date_order"].choice<std::optional<DateOrder>>(
        {{"auto", std::nullopt}, {"dmy", DateOrder::dmy}, {"mdy", DateOrder::mdy}, {"ymd", DateOrder::ymd}});
  table.missing = section["missing"].word({"error", "drop", "fill"}, "error");
  table.decimal_mark = section["decimal"].choice<std::optional<char>>(
      {{"auto", std::nullopt}, {"point", '.'}, {"comma", ','}});
  table.encoding = read_encoding(section["encoding"]);
  if (section.has("header")) table.has_header = section["header"].flag(true);
  if (section.has("missing_values")) table.missing_values = read_names(section["missing_values"]);
  return table;
}

Shape read_shape(const Value& value) {
  Shape shape;
  double size = 1;
  for (const Value& side : value.items())
    size *= static_cast<double>(shape.emplace_back(side.integer(at_least_one)));
  if (shape.empty() || shape.size() > 3)
    value.fail("must be [features], [height, width] or [channels, height, width]");
  if (size >= 0x1p31) value.fail("has 2^31 values or more\nuse smaller samples");
  return shape;
}

// Reads the keys of `format: host`. They are optional, because only a Rank needs them: arrays that are passed
// to `train` have their own shapes and types.
void read_host_source(const Value& section, DataSettings& data) {
  if (const Value shape = section["shape"]) data.shape = read_shape(shape);
  if (const Value shape = section["target_shape"]; shape && !shape.items().empty())
    data.target_shape = read_shape(shape);
  if (const Value samples = section["samples"]) data.samples = samples.integer(at_least_one);
  if (const Value type = section["type"])
    data.host_inputs_are_bytes = type.word({"float32", "uint8", "int32"}) == "uint8";
}

bool describes_tokens(const Value& section, DataSettings::Format format, bool model_takes_tokens) {
  if (format != DataSettings::synthetic && format != DataSettings::host)
    return format == DataSettings::tokens || format == DataSettings::text;
  if (section.has("type")) return section["type"].is_word("int32");
  return section.has("context") ||
         (model_takes_tokens && (format == DataSettings::host || !section.has("shape")));
}

std::vector<fs::path> read_paths(const Value& list) {
  std::vector<fs::path> paths;
  for (const Value& path : list.items()) paths.push_back(path.path());
  return paths;
}

// A key that says `auto` is not recorded, so that a resume need not repeat it.
void read_text_keys(const Value& section, TokenSettings& tokens) {
  if (const Value source = section["tokenizer"])
    tokens.tokenizer = source.is_word(bytes_tokenizer_name) ? fs::path(source.word({bytes_tokenizer_name}))
                                                            : read_source_name(source);
  if (const Value format = section["chat_format"]; format && !format.is_word("auto"))
    tokens.chat_format = format.word({"auto", "chatml", "llama3"});
  if (const Value prompt = section["system_prompt"]; prompt && !prompt.is_word("auto"))
    tokens.system_prompt =
        prompt.is_word("none") ? prompt.choice<std::string>({{"none", ""}}) : prompt.text();
  tokens.encoding = read_encoding(section["encoding"]);
}

TokenSettings read_tokens(const Value& section, const DataSettings& data,
                          const std::optional<nn::TokenLimits>& model) {
  refuse_keys(section, {"normalize", "normalize_targets", "augment"}, "the samples are tokens");
  constexpr Range context_range{2, 1 << 24};
  TokenSettings tokens;
  if (data.format == DataSettings::tokens || data.format == DataSettings::text) {
    tokens = {read_paths(section["train"]), read_paths(section["val"])};
    if (tokens.train.empty())
      section["train"].fail(data.format == DataSettings::text
                                ? "is missing\nname a .txt or .jsonl file, or a folder of them"
                                : "is missing\nname a .npy or .bin file of tokens");
  }
  if (section.has("context") || data.format != DataSettings::host) {
    if (!section.has("context") && !model)
      section["context"].fail("is missing\ngive the number of tokens in a sample, such as 256");
    tokens.context = section["context"].integer(
        context_range, std::min(model.value_or(nn::TokenLimits{}).context, nn::TokenLimits::usual_context));
  } else if (!data.shape.empty()) {
    tokens.context = data.shape.front();
  }
  for (const auto& [key, shape] : {std::pair("shape", data.shape), {"target_shape", data.target_shape}}) {
    if (!shape.empty() && (shape != Shape{tokens.context.value_or(0)} || shape.front() < 2))
      section[key].fail("must be [context] for tokens\nremove it, and give data.context");
  }
  if (const Value end = section["end_token"])
    tokens.end_token = end.is_word("none") ? end.choice<int>({{"none", -1}}) : end.integer({0, max_classes});
  read_text_keys(section, tokens);
  return tokens;
}

const Keys table_keys{"target",         "missing",         "decimal",   "header",
                      "missing_values", "label_separator", "date_order"};

// Pictures come in a folder for each class, in a manifest, or beside a folder of masks.
void read_picture_source(const Value& section, DataSettings& data) {
  if (section.has("train") || section.has("image_column")) {
    if (!section.has("image_column"))
      section["image_column"].fail(
          "is missing\nname the column of data.train that has the pictures' paths; for folders of classes, "
          "use data.path instead of data.train");
    refuse_keys(section, {"masks"}, "a manifest names its masks in the data.target column");
    data.table = read_table(section);
    data.path = section.has("path") ? section["path"].path() : fs::path();
  } else {
    for (const Keys& keys : {table_keys, Keys{"val", "encoding", "split_by", "split_order"}})
      refuse_keys(section, keys, "the pictures have no manifest in data.train");
    data.path = section["path"].path();
    if (section.has("masks")) data.masks = section["masks"].path();
    if (!data.masks) refuse_keys(section, {"classes"}, "the folders are the classes");
  }
}

// The whole picture is kept, unless a key speaks of a crop.
ImageRule read_image_rule(const Value& section) {
  constexpr Range side{1, ImageRule::max_side};
  ImageRule rule;
  const Value size = section["size"];
  if (size.is(Node::list) && size.items().size() != 2) size.fail_as_not("a number, or [height, width]");
  if (size.is(Node::list))
    rule.size = {size.item(0).integer(side), size.item(1).integer(side)};
  else
    rule.size.h = rule.size.w = size.integer(side, rule.size.h);
  Resolved unrecorded;
  const bool crops = section.has("crop_fraction") || section.has("crop_offset") ||
                     section.recorded_in(unrecorded)["augment"]["resized_crop"].flag(false);
  rule.squashes = section["crop_mode"].word({"center", "squash"}, crops ? "center" : "squash") == "squash";
  rule.crop_fraction = section["crop_fraction"].number({0.1, 1}, rule.squashes ? 1 : rule.crop_fraction);
  rule.is_bicubic =
      section.has("interpolation") && section["interpolation"].word({"bilinear", "bicubic"}) == "bicubic";
  rule.rounds_offset_down =
      section.has("crop_offset") && section["crop_offset"].word({"nearest", "down"}) == "down";
  return rule;
}

void read_split_keys(const Value& section, DataSettings& data) {
  if (section.has("val"))
    refuse_keys(section, {"split_by", "split_order"}, "data.val gives the validation set");
  const auto read = [&](const char* key) -> std::optional<std::string> {
    if (!section.has(key)) return std::nullopt;
    return data.format == DataSettings::npy ? section[key].path().string() : section[key].text();
  };
  data.split_by = read("split_by");
  data.split_order = read("split_order");
}

void read_source(const Value& section, const std::optional<nn::TokenLimits>& model, DataSettings& data) {
  // The formats are listed in the order of DataSettings::Format.
  const Keys formats{"idx", "cifar", "npy", "csv", "images", "synthetic", "host", "tokens", "text"};
  const std::string& format = data.format_name = section["format"].word(formats);
  data.format = static_cast<DataSettings::Format>(std::ranges::find(formats, format) - formats.begin());
  // Returns whether the format is one of `allowed`. If it is not, and the section has any of `keys`, throws
  // InputError.
  const auto restrict_to_formats = [&](const Keys& allowed, const Keys& keys) {
    if (std::ranges::count(allowed, format) == 0) refuse_keys(section, keys, "the format is " + format);
    return std::ranges::count(allowed, format) > 0;
  };
  restrict_to_formats({"idx", "cifar", "npy", "synthetic", "host", "tokens", "text", "images"}, {"classes"});
  if (restrict_to_formats({"idx", "cifar", "images"}, {"path"}) && format != "images")
    data.path = section["path"].path();
  if (restrict_to_formats({"images"}, {"image_column", "masks"})) read_picture_source(section, data);
  if (restrict_to_formats({"idx", "npy", "images", "tokens", "text"}, {"stream"}))
    data.stream = section["stream"].flag(false);
  restrict_to_formats({"npy", "csv", "tokens", "text", "images"}, {"train", "val"});
  restrict_to_formats({"csv", "text", "images"}, {"encoding"});
  restrict_to_formats({"csv", "images"}, table_keys);
  if (restrict_to_formats({"csv"}, {"id", "ignore", "categorical", "numeric"}))
    data.table = read_table(section);
  if (restrict_to_formats({"npy", "csv", "images"}, {"split_by", "split_order"}))
    read_split_keys(section, data);
  if (restrict_to_formats({"images"}, {"skip_unreadable"}) && section.has("skip_unreadable"))
    data.skip_unreadable = section["skip_unreadable"].integer({0, 1e9});
  if (restrict_to_formats({"images"}, {"size", "crop_fraction", "interpolation", "crop_offset", "crop_mode"}))
    data.image = read_image_rule(section);
  if (format == "npy") {
    data.train = read_array_files(section["train"]);
    if (const Value val = section["val"]) data.val = read_array_files(val);
  }
  if (restrict_to_formats({"npy", "host"}, {"layout"}) && section.has("layout")) {
    using enum DataSettings::Layout;
    data.layout = section["layout"].choice<DataSettings::Layout>(
        format == "host"
            ? Choices<DataSettings::Layout>{{"nchw", nchw}, {"ncl", ncl}}
            : Choices<DataSettings::Layout>{{"nchw", nchw}, {"nhwc", nhwc}, {"ncl", ncl}, {"nlc", nlc}});
  }
  restrict_to_formats({"synthetic", "host"}, {"shape", "samples"});
  if (restrict_to_formats({"host"}, {"target_shape", "type"})) read_host_source(section, data);
  const bool has_tokens = describes_tokens(section, data.format, model.has_value());
  if (data.format == DataSettings::synthetic) {
    if (!has_tokens || section.has("shape")) data.shape = read_shape(section["shape"]);
    data.samples = section["samples"].integer(at_least_one, 4096);
  }
  if (has_tokens)
    data.token = read_tokens(section, data, model);
  else
    refuse_keys(section, {"context", "end_token", "tokenizer", "chat_format", "system_prompt"},
                "the samples are not tokens");
}

// A key that an earlier release lacked is read only if it is there, so that its checkpoints still match their
// configs.
void read_augmentation(const Value& augment, DataSettings& data) {
  augment.allow({"flip", "vflip", "rotate90", "pad_crop", "cutout", "resized_crop", "color_jitter", "trivial",
                 "mixup", "cutmix"});
  const auto flag = [&](const char* key) { return augment.has(key) && augment[key].flag(false); };
  const auto number = [&](const char* key, double max) {
    return static_cast<float>(augment.has(key) ? augment[key].number({0, max}) : 0);
  };
  data.augment = {augment["flip"].flag(false),
                  augment["pad_crop"].integer({0, 10'000}, 0),
                  augment["cutout"].integer({0, 10'000}, 0),
                  flag("vflip"),
                  flag("rotate90"),
                  number("mixup", 100),
                  number("cutmix", 100)};
  data.pixel_augment = {number("color_jitter", 1), flag("trivial")};
  if (data.format != DataSettings::images)
    refuse_keys(augment, {"resized_crop"}, "only images are decoded at their own size");
  data.resized_crop = data.format == DataSettings::images && augment["resized_crop"].flag(false);
}

}  // namespace

DataSettings read_data(const Value& section, const std::optional<nn::TokenLimits>& model) {
  if (!section.is(Node::map)) section.fail_as_not("a map like {format: idx, path: fashion-mnist}");
  constexpr Range class_count{2, max_classes};
  DataSettings data;
  read_source(section, model, data);
  if (const Value classes = section["classes"];
      classes || (data.format == DataSettings::synthetic && !data.token))
    data.classes = classes.integer(class_count, 10);
  if (section.has("ignore_label")) data.ignore_label = section["ignore_label"].text();
  data.val_fraction = section["val_fraction"].number(below_one, data.val_fraction);
  data.split_seed = section["split_seed"].integer64(non_negative, 0);
  data.max_left_out = section["max_left_out"].number({0, 1}, data.max_left_out);
  data.allow_overlap = section["allow_overlap"].flag(false);
  if (data.token) return data;
  data.normalize = read_normalization(section["normalize"]);
  data.normalize_targets = section["normalize_targets"].word({"auto", "none"}, "auto") == "auto";
  read_augmentation(section["augment"], data);
  return data;
}

}  // namespace gputrain
