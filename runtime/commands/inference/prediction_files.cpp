// Chooses the files that `gputrain predict` writes, and writes masks.
#include <fmt/format.h>

#include <set>

#include "runtime/base/text.hpp"
#include "runtime/commands/inference/predictions.hpp"
#include "runtime/kinds/pictures/image_source.hpp"

namespace gputrain {
namespace {

// The two pixels between which a larger or smaller image's pixel lies, and the weight of the second.
struct Neighbours {
  Neighbours(int index, int from, int to) {
    const double centre = std::clamp((index + 0.5) * from / to - 0.5, 0.0, from - 1.0);
    first = static_cast<std::int64_t>(centre);
    second = std::min<std::int64_t>(first + 1, from - 1);
    weight = static_cast<float>(centre - std::floor(centre));
  }

  std::int64_t first, second;
  float weight;
};

// Resizes the logits bilinearly, and takes the likeliest class of each pixel. A single logit decides between
// 0 and 1.
std::string mask_png(std::span<const float> logits, const nn::Shape& shape, const nn::Extent& size) {
  std::vector<std::uint8_t> classes;
  std::vector<float> blended(shape.c);
  for (int y = 0; y < size.h; ++y) {
    const Neighbours rows(y, shape.h, size.h);
    for (int x = 0; x < size.w; ++x) {
      const Neighbours columns(x, shape.w, size.w);
      const auto along = [&](std::int64_t row, int c) {
        const float first = logits[(row * shape.w + columns.first) * shape.c + c];
        return first + columns.weight * (logits[(row * shape.w + columns.second) * shape.c + c] - first);
      };
      for (int c = 0; c < shape.c; ++c)
        blended[c] = along(rows.first, c) * (1 - rows.weight) + along(rows.second, c) * rows.weight;
      classes.push_back(shape.c == 1 ? static_cast<int>(blended.front() > 0)
                                     : std::ranges::max_element(blended) - blended.begin());
    }
  }
  return encode_mask_png(size.w, size.h, classes);
}

}  // namespace

PredictionFiles::PredictionFiles(fs::path output, const Inference& inference) : output_(std::move(output)) {
  const std::string extension = lowercase(output_.extension().string());
  std::error_code absent;
  const bool names_folder = !output_.has_filename() || is_folder(output_);
  const bool has_maps = inference.dataset().description.layout.output.is_spatial();
  if (names_folder || extension == ".png" ||
      (has_maps && extension.empty() && !fs::exists(output_, absent))) {
    form_ = masks;
    name_masks(inference, names_folder || extension != ".png");
  } else if (extension == ".json" || extension == ".npy") {
    form_ = extension == ".json" ? json : array;
  }
  if (form_ == masks) return;
  inference.output_guard().check(output_, [&](std::string_view start) {
    return form_ == array  ? is_npy(start)
           : form_ == json ? Predictions::is_own_json(start)
                           : Predictions::is_own_csv(start, inference);
  });
}

void PredictionFiles::name_masks(const Inference& inference, bool is_folder) {
  const Dataset& dataset = inference.dataset();
  const nn::DataLayout& layout = dataset.description.layout;
  const int max_channels = dataset.description.targets == nn::TargetKind::classes  ? 256
                           : dataset.description.targets == nn::TargetKind::labels ? 1
                                                                                   : 0;
  if (!layout.output.is_spatial() || layout.output.c > max_channels)
    throw InputError(
        fmt::format("{} would hold masks, which need a model with one of up to 256 classes for each "
                    "pixel\nname a .csv, .json or .npy file",
                    output_.string()));
  if (!is_folder && layout.val_samples > 1)
    throw InputError(fmt::format(
        "{} can hold one mask, and there are {} inputs\nname a folder, as in --output guessed-masks/",
        output_.string(), layout.val_samples));
  std::set<fs::path> inputs;
  for (int sample = 0; dataset.description.schema.format == "images" && sample < layout.val_samples; ++sample)
    inputs.insert(fs::weakly_canonical(dataset.name_of(sample)));
  std::set<fs::path> taken;
  for (int sample = 0; sample < layout.val_samples; ++sample) {
    const fs::path file =
        is_folder ? output_ / fs::path(dataset.name_of(sample)).filename().replace_extension(".png")
                  : output_;
    if (inputs.contains(fs::weakly_canonical(file)))
      throw InputError(file.string() + " is an input too, and would be lost\nname another place to write");
    inference.output_guard().check(file, [&](std::string_view /*start*/) {
      return is_own_mask_png(read_file(file, "the mask", 1 << 30));
    });
    if (!taken.insert(file).second)
      throw InputError(
          fmt::format("two inputs would both get the mask {}\npredict each folder by itself, or rename one",
                      file.string()));
    mask_files_.push_back(file);
  }
}

void PredictionFiles::write(const Predictions& predictions) const {
  write_output(output_, form_ == array  ? predictions.to_npy()
                        : form_ == json ? to_json(predictions) + "\n"
                                        : predictions.to_csv());
}

void PredictionFiles::write_masks(const Inference& inference) const {
  const Dataset& dataset = inference.dataset();
  const nn::Shape& shape = dataset.description.layout.output;
  const auto size_of_mask = [&](int sample) -> nn::Extent {
    if (dataset.description.schema.format != "images") return {shape.h, shape.w};
    const Image picture = read_image(dataset.name_of(sample), {});
    return {picture.height, picture.width};
  };
  std::error_code reported_by_the_write;
  if (mask_files_.front() != output_) fs::create_directories(output_, reported_by_the_write);
  inference.run([&](const Outputs& outputs) {
    int sample = outputs.first;
    for (std::span rest = outputs.values; !rest.empty(); rest = rest.subspan(shape.size()), ++sample)
      write_output(mask_files_[sample], mask_png(rest.first(shape.size()), shape, size_of_mask(sample)));
  });
}

}  // namespace gputrain
