#include "runtime/kinds/arrays/options.hpp"

#include "runtime/base/text.hpp"
#include "runtime/formats/text_file.hpp"

namespace gputrain {
namespace {

ArrayFiles read_array_files(const Value& value) {
  if (!value.is(Node::map)) value.fail_as_not("a map like {inputs: x.npy, targets: y.npy}");
  value.allow({"inputs", "targets"});
  return {value["inputs"].path(), value["targets"].path()};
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
void read_host_keys(const Value& section, ArrayOptions& options, DataSettings& data) {
  if (const Value shape = section["shape"]) options.shape = read_shape(shape);
  if (const Value shape = section["target_shape"]; shape && !shape.items().empty())
    options.target_shape = read_shape(shape);
  if (const Value samples = section["samples"]) data.samples = samples.integer(at_least_one);
  if (const Value type = section["type"])
    options.host_inputs_are_bytes = type.word({"float32", "uint8", "int32"}) == "uint8";
}

void read_npy_keys(const Value& section, ArrayOptions& options) {
  options.train = read_array_files(section["train"]);
  if (const Value val = section["val"]) options.val = read_array_files(val);
  if (options.val) forbid_keys(section, {"split_by", "split_order"}, "data.val gives the validation set");
  if (section.has("split_by")) options.split_by = section["split_by"].path();
  if (section.has("split_order")) options.split_order = section["split_order"].path();
}

}  // namespace

const char* layout_name(bool is_signal, bool channels_last) {
  if (is_signal) return channels_last ? "nlc" : "ncl";
  return channels_last ? "nhwc" : "nchw";
}

ArrayOptions read_array_options(const Value& section, DataSettings& data) {
  ArrayOptions options;
  if (data.format == "idx" || data.format == "cifar") options.path = section["path"].path();
  if (data.format == "npy") read_npy_keys(section, options);
  if (section.has("layout"))
    options.layout = section["layout"].word(data.comes_from_host() ? Keys{"nchw", "ncl"}
                                                                   : Keys{"nchw", "nhwc", "ncl", "nlc"});
  if (data.comes_from_host()) read_host_keys(section, options, data);
  if (data.format == "synthetic") {
    if (!data.has_tokens || section.has("shape")) options.shape = read_shape(section["shape"]);
    data.samples = section["samples"].integer(at_least_one, 4096);
    if (!data.has_tokens) data.classes = section["classes"].integer({2, max_classes}, 10);
  }
  if (!data.has_tokens) options.pixel_augment = read_augmentation(section["augment"], data);
  return options;
}

std::optional<std::string> read_encoding(const Value& value) {
  if (!value) return std::nullopt;
  if (!is_known_encoding(value.text()))
    value.fail_as_not("the name of an encoding, like cp1252 or shift_jis", "`iconv --list` has them all");
  return value.text();
}

bool is_array_file(const fs::path& file) {
  const std::string name = lowercase(file.filename().string());
  return name.ends_with(".npy") || name.ends_with(".npy.gz");
}

void configure_array_inference(const Preprocessing& model, const InferenceFiles& files, Config& config) {
  const fs::path& input = files.inputs.front();
  const nn::DataLayout& layout = model.layout;
  const std::string& format = model.schema.format;
  // A model that learned from arrays of grey or RGB bytes predicts from pictures too.
  const bool takes_pictures = layout.input_type == nn::DType::u8 && !layout.is_signal &&
                              layout.input.is_spatial() && (layout.input.c == 1 || layout.input.c == 3);
  if (!is_array_file(input) &&
      (files.are_for_prediction ? takes_pictures : format == "idx" || format == "cifar")) {
    config.set_text("data.format", files.are_for_prediction ? "images" : format).set_text("data.path", input);
    return;
  }
  if (files.are_for_prediction && (files.inputs.size() > 1 || !is_array_file(input)))
    throw InputError("this model takes one .npy file\nsave its inputs as one array, with samples of " +
                     nn::format_dims(layout.input_dims()));
  if (!files.are_for_prediction && !files.targets)
    throw InputError(
        "--data needs labels\ngive this model a .npy file of inputs as --data, and one of labels or values "
        "as --targets");
  config.set_text("data.format", "npy")
      .set_text("data.layout",
                layout_name(layout.is_signal, format == "npy" && has_channels_last(model.schema)))
      .set_text("data.train.inputs", input)
      .set_text("data.train.targets", files.targets.value_or(input));
}

}  // namespace gputrain
