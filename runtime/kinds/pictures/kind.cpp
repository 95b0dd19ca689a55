// The kind of data whose samples are pictures: in folders of classes, in a manifest, or beside masks.
#include "runtime/kinds/pictures/image_dataset.hpp"
#include "runtime/kinds/pictures/image_source.hpp"

namespace gputrain {
namespace {

void read_picture_source(const Value& section, PictureOptions& options, DataSettings& data) {
  if (section.has("train") || section.has("image_column")) {
    if (!section.has("image_column"))
      section["image_column"].fail(
          "is missing\nname the column of data.train that has the pictures' paths; for folders of classes, "
          "use data.path instead of data.train");
    forbid_keys(section, {"masks"}, "a manifest names its masks in the data.target column");
    options.manifest = read_table_options(section, data);
    options.path = section.has("path") ? section["path"].path() : fs::path();
  } else {
    for (const Keys& keys : {table_keys(), Keys{"val"}})
      forbid_keys(section, keys, "the pictures have no manifest in data.train");
    options.path = section["path"].path();
    if (section.has("masks")) options.masks = section["masks"].path();
    if (!options.masks) forbid_keys(section, {"classes"}, "the folders are the classes");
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

void read_picture_keys(const Value& section, const std::optional<nn::TokenLimits>& /*model*/,
                       DataSettings& data) {
  PictureOptions options;
  read_picture_source(section, options, data);
  data.are_photos = true;
  options.rule = read_image_rule(section);
  options.pixel_augment = read_augmentation(section["augment"], data);
  options.resized_crop = section["augment"]["resized_crop"].flag(false);
  data.options = options;
}

void configure_picture_inference(const Preprocessing& model, const InferenceFiles& files, Config& config) {
  const fs::path& input = files.inputs.front();
  if (is_array_file(input) && !is_folder(input)) return configure_array_inference(model, files, config);
  // A model that learned from a manifest also takes pictures and folders. A table may have any name.
  if (TableSchema::of(model.schema).image_column && files.inputs.size() == 1 && !is_folder(input) &&
      !is_picture(input))
    return configure_table_inference(model, files, config);
  config.set_text("data.format", "images").set_text("data.path", input);
  if (files.are_for_prediction || !has_masks(model.schema) || !is_folder(input)) return;
  if (!files.targets) throw InputError("--data needs masks\nname their folder as --targets");
  config.set_text("data.masks", *files.targets);
}

Json picture_defaults(const Json& description, const Node& /*model*/, const Node& /*section*/) {
  const auto rule = optional_at<ImageRule>(description.value("data", Json()), "resize");
  if (!rule) return Json::object();
  Json defaults = pick(*rule, {"size", "crop_fraction", "crop_mode"});
  defaults["interpolation"] = rule->is_bicubic ? "bicubic" : "bilinear";
  defaults["crop_offset"] = rule->rounds_offset_down ? "down" : "nearest";
  return defaults;
}

void store_pictures(const DataDescription& data, TensorFileContents& /*file*/, Json& description) {
  description["data"]["resize"] = image_rule_of(data.schema);
}

// Reading the values now refuses damaged ones before anything relies on them.
void restore_pictures(const TensorFile& /*file*/, const Json& /*description*/, Preprocessing& model) {
  if (model.schema.format == "images") require_keys(model.schema.state, {"resize"});
  model.schema.state["resize"] = image_rule_of(model.schema);
  if (has_masks(model.schema)) white_is_one(model.schema);
}

const nn::Registration pictures_registration([] {
  FormatKeys keys{.fixed = table_keys(),
                  .paths = {"path", "masks", "train", "val"},
                  .changeable = {"stream", "skip_unreadable"},
                  .fitted = {"crop_mode", "crop_fraction"}};
  keys.fixed.insert(keys.fixed.end(),
                    {"image_column", "classes", "size", "interpolation", "crop_offset", "augment"});
  kind_table()["pictures"] = {
      .formats = {{"images", keys}},
      .read_keys = read_picture_keys,
      .load = load_images,
      .open = [](const DataDescription& data,
                 const SharedMemory& memory) { return open_augmented(data, memory, open_images); },
      .configure_inference = configure_picture_inference,
      .store = store_pictures,
      .restore = restore_pictures,
      .defaults_from = picture_defaults};
});

}  // namespace
}  // namespace gputrain
