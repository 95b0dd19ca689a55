// The `data` section.
#include "runtime/config/sections.hpp"

namespace gputrain {
namespace {

ArrayFiles read_array_files(const Value& value) {
  if (!value.is(Node::map)) value.fail_as_not("a map like {inputs: x.npy, targets: y.npy}");
  value.allow({"inputs", "targets"});
  return {value["inputs"].path(), value["targets"].path()};
}

std::optional<Moments> read_normalization(const Value& value) {
  if (!value.is(Node::map)) {
    return value.choice<std::optional<Moments>>(
        {{"auto", std::nullopt},
         {"none", Moments{{0}, {1}}},
         {"imagenet", Moments{{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}}}});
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

void read_source(const Value& section, DataSettings& data) {
  const std::string format = section["format"].word({"idx", "npy", "synthetic"});
  const std::string because = "the format is " + format;
  if (format != "idx") refuse_keys(section, {"path"}, because);
  if (format != "npy") refuse_keys(section, {"train", "val", "layout"}, because);
  if (format != "synthetic") refuse_keys(section, {"shape", "samples"}, because);

  if (format == "idx") {
    data.path = section["path"].path();
  } else if (format == "npy") {
    data.format = DataSettings::npy;
    data.train = read_array_files(section["train"]);
    if (const Value val = section["val"]) data.val = read_array_files(val);
    if (const Value layout = section["layout"])
      data.layout =
          layout.choice<DataSettings::Layout>({{"nchw", DataSettings::nchw}, {"nhwc", DataSettings::nhwc}});
  } else {
    data.format = DataSettings::synthetic;
    for (const Value& side : section["shape"].items()) data.shape.push_back(side.integer(at_least_one));
    if (data.shape.empty() || data.shape.size() > 3)
      section["shape"].fail("must be [features], [height, width] or [channels, height, width]");
    data.samples = section["samples"].integer(at_least_one, 4096);
  }
}

}  // namespace

DataSettings read_data(const Value& section) {
  if (!section.is(Node::map)) section.fail_as_not("a map like {format: idx, path: fashion-mnist}");
  constexpr Range class_count{2, max_classes};
  DataSettings data;
  read_source(section, data);
  if (const Value classes = section["classes"]; classes || data.format == DataSettings::synthetic)
    data.classes = classes.integer(class_count, 10);
  data.val_fraction = section["val_fraction"].number(below_one, data.val_fraction);
  data.split_seed = section["split_seed"].integer64(non_negative, 0);
  data.normalize = read_normalization(section["normalize"]);
  data.normalize_targets = section["normalize_targets"].word({"auto", "none"}, "auto") == "auto";
  const Value augment = section["augment"].allow({"flip", "pad_crop", "cutout"});
  data.augment = {augment["flip"].flag(false), augment["pad_crop"].integer({0, 10'000}, 0),
                  augment["cutout"].integer({0, 10'000}, 0)};
  return data;
}

}  // namespace gputrain
