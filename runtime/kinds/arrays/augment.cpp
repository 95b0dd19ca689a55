#include "runtime/kinds/arrays/augment.hpp"

#include <fmt/format.h>

namespace gputrain {

// A key that an earlier release lacked is read only if it is there, so that its checkpoints still match their
// configs.
PixelAugmentation read_augmentation(const Value& augment, DataSettings& data) {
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
  if (!data.are_photos) forbid_keys(augment, {"resized_crop"}, "only images are decoded at their own size");
  return {number("color_jitter", 1), flag("trivial")};
}

void use_augmentation(const DataJob& job, const PixelAugmentation& of_pixels, DataDescription& data) {
  const nn::Augmentation& augment = job.data.augment;
  const nn::DataLayout& layout = data.layout;
  const auto refuse_if = [&](bool is_wrong, const std::string& key, const std::string& problem) {
    if (is_wrong) job.refuse("data.augment" + key, problem + "\nremove it");
  };
  const std::string inputs = nn::format_sample(layout.input);
  const std::string targets = nn::format_sample(layout.target);
  refuse_if((augment.moves_pixels() || augment.cutout > 0 || augment.cutmix > 0 || of_pixels) &&
                !layout.input.is_spatial(),
            "", "needs images, but the inputs are " + inputs);
  refuse_if(augment.rotate90 && (layout.input.h != layout.input.w || layout.target.h != layout.target.w),
            ".rotate90",
            fmt::format("needs square samples, but the inputs are {} and the targets {}", inputs, targets));
  if (layout.target.is_spatial() && layout.target.with_channels(1) != layout.input.with_channels(1) &&
      (augment.pad_crop > 0 || augment.cutmix > 0))
    job.refuse(
        augment.pad_crop > 0 ? "data.augment.pad_crop" : "data.augment.cutmix",
        fmt::format(
            "cannot move targets of {} along with inputs of {}\nremove it, or give both one height and width",
            targets, inputs));
  if (!of_pixels) return;
  const char* key = of_pixels.trivial ? ".trivial" : ".color_jitter";
  refuse_if(layout.input_type != nn::DType::u8 || (layout.input.c != 1 && layout.input.c != 3), key,
            "needs pictures of bytes, with 1 or 3 channels");
  refuse_if(of_pixels.trivial && layout.target.is_spatial(), key,
            "moves pixels, and would leave their targets behind");
  refuse_if(layout.mode == nn::DataMode::hosted, key,
            "is applied while samples are loaded, and a Rank loads none");
  data.edits_samples = true;
  data.reader_state.update({{"color_jitter", of_pixels.color_jitter}, {"trivial", of_pixels.trivial}});
}

}  // namespace gputrain
