#include "runtime/commands/inference/prediction_files.hpp"

#include <set>

#include "runtime/base/text.hpp"

namespace gputrain {

PredictionFiles::PredictionFiles(fs::path output, const Inference& inference) : output_(std::move(output)) {
  const std::string extension = lowercase(output_.extension().string());
  std::error_code absent;
  const bool is_folder = !output_.has_filename() || fs::is_directory(output_, absent);
  const bool has_maps = inference.dataset().description.layout.output.is_spatial();
  if (is_folder || extension == ".png" || (has_maps && extension.empty() && !fs::exists(output_, absent))) {
    form_ = masks;
    name_masks(inference, is_folder || extension != ".png");
  } else if (extension == ".json" || extension == ".npy") {
    form_ = extension == ".json" ? json : array;
  }
}

void PredictionFiles::name_masks(const Inference& inference, bool is_folder) {
  const Dataset& dataset = inference.dataset();
  const nn::DataLayout& layout = dataset.description.layout;
  const int max_channels = inference.loss() == nn::LossKind::cross_entropy ? 256
                           : inference.loss() == nn::LossKind::bce         ? 1
                                                                           : 0;
  if (!layout.output.is_spatial() || layout.output.c > max_channels)
    throw InputError(
        fmt::format("{} would hold masks, which need a model with one of up to 256 classes for each "
                    "pixel\nname a .csv, .json or .npy file",
                    output_.string()));
  if (!is_folder && layout.val_samples > 1)
    throw InputError(
        fmt::format("{} can hold one mask, and there are {} inputs\nname a folder, as in --output masks/",
                    output_.string(), layout.val_samples));
  std::set<fs::path> inputs;
  for (int sample = 0; dataset.description.encoding.format == "images" && sample < layout.val_samples;
       ++sample)
    inputs.insert(fs::weakly_canonical(dataset.name_of(sample)));
  std::set<fs::path> taken;
  for (int sample = 0; sample < layout.val_samples; ++sample) {
    const fs::path file =
        is_folder ? output_ / fs::path(dataset.name_of(sample)).filename().replace_extension(".png")
                  : output_;
    if (inputs.contains(fs::weakly_canonical(file)))
      throw InputError(file.string() + " is an input too, and would be lost\nname another place to write");
    if (!taken.insert(file).second)
      throw InputError(
          fmt::format("two inputs would both get the mask {}\npredict each folder by itself, or rename one",
                      file.string()));
    mask_files_.push_back(file);
  }
}

void PredictionFiles::write(const Predictions& predictions) const {
  if (form_ != masks)
    return write_output(output_, form_ == array  ? predictions.to_npy()
                                 : form_ == json ? to_json(predictions) + "\n"
                                                 : predictions.to_csv());
  std::error_code reported_by_the_write;
  if (mask_files_.front() != output_) fs::create_directories(output_, reported_by_the_write);
  for (int sample = 0; sample < std::ssize(mask_files_); ++sample)
    write_output(mask_files_[sample], predictions.to_mask(sample));
}

}  // namespace gputrain
