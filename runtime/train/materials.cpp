#include "runtime/train/materials.hpp"

namespace gputrain {

Materials Materials::load(const Settings& settings, const std::optional<ResumePoint>& resume_point) {
  std::optional<TensorFile> weights;
  if (settings.model.weights && !resume_point) weights = read_safetensors(*settings.model.weights);
  Dataset dataset = load_dataset(settings, weights ? stored_scaling(*weights) : std::nullopt);
  if (resume_point) {
    dataset.description.input_moments = resume_point->header.scaling.inputs;
    dataset.description.target_moments = resume_point->header.scaling.targets;
  }
  return {std::move(dataset), std::move(weights)};
}

nn::Parameters Materials::check(const Settings& settings, std::span<const int> batches) const {
  nn::Parameters parameters = check_model(settings, dataset.description, batches);
  if (weights) matching_weights(*weights, parameters, settings);
  if (settings.train.patience && dataset.description.layout.val_samples == 0)
    settings.refuse("train.patience", "needs a validation set\nraise data.val_fraction, or remove it");
  return parameters;
}

}  // namespace gputrain
