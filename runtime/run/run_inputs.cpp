#include "runtime/run/run_inputs.hpp"

#include <fmt/format.h>

#include <utility>

#include "runtime/base/text.hpp"
#include "runtime/config/run_defaults.hpp"
#include "runtime/devices/placement.hpp"
#include "runtime/hub/hub_model.hpp"
#include "runtime/hub/model_source.hpp"
#include "runtime/run/base_model.hpp"
#include "runtime/run/fitted_defaults.hpp"
#include "runtime/run/folder_rules.hpp"
#include "runtime/run/model_checks.hpp"
#include "runtime/run/monitor.hpp"
#include "runtime/run/starting_weights.hpp"

namespace gputrain {

DataRequest RunInputs::request_for(const Settings& settings, const std::optional<ResumePoint>& resume_point) {
  if (resume_point)
    return {DataUse::train, resume_point->header.preprocessing, resume_point->header.config,
            resume_point->file_list};
  const std::optional<TensorFile> weights = open_starting_weights(settings);
  return {DataUse::train, weights ? preprocessing_of(*weights, settings) : std::nullopt};
}

RunInputs RunInputs::load(const Settings& stated, const DataRequest& request) {
  Settings settings = request.resumes() ? with_defaults_of_run(stated, request.resumed_config) : stated;
  Dataset dataset = load_dataset(settings.data_job(request));
  std::optional<TensorFile> weights = request.resumes() ? std::nullopt : open_starting_weights(settings);
  return {std::move(settings), std::move(dataset), std::move(weights)};
}

void RunInputs::fit(std::span<const TaskDevices> tasks) {
  int ranks = 0;
  for (const TaskDevices& task : tasks)
    ranks += task.selection.gpus.empty()
                 ? task.cpu_ranks
                 : static_cast<int>(task.selection.gpus.size()) * settings.devices.ranks_per_gpu;
  Settings fitted = fit_defaults(settings, dataset.description, ranks);
  note_fitted_defaults(settings, fitted, dataset);
  settings = std::move(fitted);
}

nn::Parameters RunInputs::check(std::span<const int> batches,
                                const std::optional<ResumePoint>& resume_point) {
  const DataDescription& data = dataset.description;
  nn::Parameters parameters = check_model(settings, data, batches);
  check_header_fits({parameters, settings, data});
  check_model_suits_data(settings, !resume_point, dataset);
  // The workers would find a changed base only after the run folder has been written to.
  if (resume_point && settings.model.lora) {
    std::optional<BaseModel> base = base_named_in(open_safetensors(resume_point->file));
    with_base(nullptr, base, parameters, settings);
  }
  if (weights) {
    // This only checks that the file fits. The workers load its values.
    const StartingWeights start = starting_weights(*std::exchange(weights, {}), parameters, settings, data);
    dataset.notes.insert(dataset.notes.end(), start.notes.begin(), start.notes.end());
  }
  check_monitor(settings, data.layout);
  return parameters;
}

std::string check_run(const Settings& settings, std::span<const TaskDevices> tasks, const fs::path& folder,
                      const TrainOptions& options) {
  list_replaceable_files(folder, settings, options);
  const bool resumes = options.resume && !folder.empty();
  const std::optional<ResumePoint> checkpoint = resumes ? find_resume_point(folder) : std::nullopt;
  RunInputs inputs = RunInputs::load(settings, RunInputs::request_for(settings, checkpoint));
  inputs.fit(tasks);
  inputs.check(batches_of(make_plan(inputs.settings, tasks)), checkpoint);
  const Timeline timeline = timeline_of(inputs.settings, inputs.dataset.description.layout);
  if (checkpoint) check_resumable(*checkpoint, inputs.settings, inputs.dataset.properties, timeline);
  if (resumes) find_finished_summary(folder, checkpoint, inputs.settings, timeline);
  return inputs.settings.resolved_yaml;
}

std::vector<std::string> find_missing_inputs(const Settings& settings) {
  const Node config = parse_yaml(settings.resolved_yaml, {});
  std::vector<std::string> warnings;
  const auto check = [&](const std::string& section, const std::string& key) {
    const Node* value = config.find(section)->find(key);
    for (const auto& [dotted, named] :
         absolute_paths(value != nullptr ? *value : Node(), section + "." + key)) {
      const fs::path path = is_file_pattern(named) ? named.parent_path() : named;
      if (std::error_code ignored; !fs::exists(path, ignored))
        warnings.push_back(fmt::format("{} is {}, which does not exist", dotted, printable(path.string())));
    }
  };
  check("model", "weights");
  for (const std::string& key : settings.data.keys.paths) check("data", key);
  return warnings;
}

void fetch_sources(const Settings& settings) {
  for (const std::optional<fs::path>& source : {settings.model.weights, settings.model.base}) {
    if (source && names_hub_model(source->string())) open_weights(*source);
  }
  if (const auto fetch = kind_of(settings.data.format, settings.data.has_tokens).fetch)
    fetch(settings.data, settings.model.weights);
}

}  // namespace gputrain
