#include "runtime/run/run_inputs.hpp"

#include <fmt/format.h>

#include <utility>

#include "runtime/base/text.hpp"
#include "runtime/config/run_defaults.hpp"
#include "runtime/config/text_rule.hpp"
#include "runtime/data/token_stream.hpp"
#include "runtime/devices/placement.hpp"
#include "runtime/formats/hub.hpp"
#include "runtime/run/base_model.hpp"
#include "runtime/run/fitted_defaults.hpp"
#include "runtime/run/folder_rules.hpp"
#include "runtime/run/model_checks.hpp"
#include "runtime/run/monitor.hpp"
#include "runtime/run/starting_weights.hpp"

namespace gputrain {

DataRequest RunInputs::request_for(const Settings& settings, const std::optional<ResumePoint>& resume_point) {
  if (resume_point)
    return {DataUse::train, resume_point->header.scaling, resume_point->header.config,
            resume_point->file_list};
  const std::optional<TensorFile> weights = open_starting_weights(settings);
  return {DataUse::train, weights ? scaling_of(*weights, settings) : std::nullopt};
}

RunInputs RunInputs::load(const Settings& stated, const DataRequest& request) {
  Settings settings = request.resumes() ? with_defaults_of_run(stated, request.resumed_config) : stated;
  Dataset dataset = load_dataset(settings, request);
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
  check_model_suits_data(settings, data, !resume_point, dataset.notes);
  // The workers would find a changed base only after the run folder has been written to.
  if (resume_point && settings.model.lora) {
    std::optional<BaseModel> base = base_named_in(open_safetensors(resume_point->file));
    with_base(nullptr, base, parameters, settings);
  }
  if (weights) {
    // This only checks that the file fits. The workers load its values.
    const StartingWeights start =
        starting_weights(*std::exchange(weights, {}), parameters, settings, data.encoding);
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
  const DataSettings& data = settings.data;
  const ArrayFiles val = data.val.value_or(ArrayFiles{});
  std::vector<std::pair<const char*, fs::path>> inputs{{"model.weights", settings.model.weights.value_or("")},
                                                       {"data.path", data.path},
                                                       {"data.train", data.table.train},
                                                       {"data.val", data.table.val.value_or("")},
                                                       {"data.train.inputs", data.train.inputs},
                                                       {"data.train.targets", data.train.targets},
                                                       {"data.val.inputs", val.inputs},
                                                       {"data.val.targets", val.targets}};
  const TokenSettings tokens = data.token.value_or(TokenSettings{});
  for (const auto& [key, paths] : {std::pair("data.train", tokens.train), {"data.val", tokens.val}}) {
    for (const fs::path& path : paths)
      inputs.emplace_back(key, is_file_pattern(path) ? path.parent_path() : path);
  }
  std::vector<std::string> warnings;
  for (const auto& [key, path] : inputs) {
    if (std::error_code ignored;
        !path.empty() && !names_hub_model(path.string()) && !fs::exists(path, ignored))
      warnings.push_back(fmt::format("{} is {}, which does not exist", key, printable(path.string())));
  }
  return warnings;
}

void fetch_sources(const Settings& settings) {
  const std::optional<TokenSettings>& tokens = settings.data.token;
  for (const std::optional<fs::path>& source : {settings.model.weights, settings.model.base}) {
    if (source && names_hub_model(source->string())) open_weights(*source);
  }
  const std::optional<fs::path> tokenizer = !tokens             ? std::nullopt
                                            : tokens->tokenizer ? tokens->tokenizer
                                                                : settings.model.weights;
  if (tokenizer && names_hub_model(tokenizer->string())) find_text_rule(*tokenizer);
}

}  // namespace gputrain
