#include "runtime/run/run_inputs.hpp"

#include <utility>

#include "runtime/run/load_weights.hpp"

namespace gputrain {

RunInputs RunInputs::load(const Settings& settings, const std::optional<ResumePoint>& resume_point) {
  std::optional<TensorFile> weights;
  if (settings.model.weights && !resume_point) weights = open_safetensors(*settings.model.weights);
  Dataset dataset = load_dataset(settings, resume_point ? resume_point->header.scaling
                                           : weights    ? scaling_of(*weights, settings)
                                                        : std::nullopt);
  return {std::move(dataset), std::move(weights)};
}

nn::Parameters RunInputs::check(const Settings& settings, std::span<const int> batches) {
  nn::Parameters parameters = check_model(settings, dataset.description, batches);
  if (weights) {
    if (const auto note = starting_weights(*std::exchange(weights, {}), parameters, settings).note)
      dataset.notes.push_back(*note);
  }
  if (settings.train.patience && dataset.description.layout.val_samples == 0)
    settings.refuse("train.patience", "needs a validation set\nraise data.val_fraction, or remove it");
  return parameters;
}

}  // namespace gputrain
