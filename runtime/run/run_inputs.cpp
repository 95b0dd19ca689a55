#include "runtime/run/run_inputs.hpp"

#include <utility>

#include "runtime/base/text.hpp"
#include "runtime/formats/hub.hpp"
#include "runtime/run/starting_weights.hpp"

namespace gputrain {

DataRequest RunInputs::request_for(const Settings& settings, const std::optional<ResumePoint>& resume_point) {
  if (resume_point) return {DataUse::train, resume_point->header.scaling, true, resume_point->file_list};
  const std::optional<TensorFile> weights = open_starting_weights(settings);
  return {DataUse::train, weights ? scaling_of(*weights, settings) : std::nullopt};
}

RunInputs RunInputs::load(const Settings& settings, const DataRequest& request) {
  Dataset dataset = load_dataset(settings, request);
  Settings fitted = fit_batch_size(settings, dataset.description.layout);
  if (fitted.train.batch_size != settings.train.batch_size)
    dataset.notes.push_back(
        fmt::format("a batch holds all {} training samples; a smaller train.batch_size gives more steps",
                    fitted.train.batch_size));
  return {std::move(fitted), std::move(dataset),
          request.resumes ? std::nullopt : open_starting_weights(settings)};
}

nn::Parameters RunInputs::check(std::span<const int> batches) {
  const DataDescription& data = dataset.description;
  nn::Parameters parameters = check_model(settings, data, batches);
  check_header_fits({parameters, settings, data});
  if (weights) {
    // This only checks that the file fits. The workers load its values.
    const StartingWeights start =
        starting_weights(*std::exchange(weights, {}), parameters, settings, data.encoding);
    dataset.notes.insert(dataset.notes.end(), start.notes.begin(), start.notes.end());
  }
  if (settings.train.patience && data.layout.val_samples == 0)
    settings.refuse("train.patience", "needs a validation set\nraise data.val_fraction, or remove it");
  return parameters;
}

std::vector<std::string> find_missing_inputs(const Settings& settings) {
  const DataSettings& data = settings.data;
  const ArrayFiles val = data.val.value_or(ArrayFiles{});
  std::vector<std::string> warnings;
  for (const auto& [key, path] : {std::pair("model.weights", settings.model.weights.value_or("")),
                                  {"data.path", data.path},
                                  {"data.train", data.table.train},
                                  {"data.val", data.table.val.value_or("")},
                                  {"data.train.inputs", data.train.inputs},
                                  {"data.train.targets", data.train.targets},
                                  {"data.val.inputs", val.inputs},
                                  {"data.val.targets", val.targets}}) {
    if (std::error_code ignored;
        !path.empty() && !names_hub_model(path.string()) && !fs::exists(path, ignored))
      warnings.push_back(fmt::format("{} is {}, which does not exist", key, printable(path.string())));
  }
  return warnings;
}

}  // namespace gputrain
