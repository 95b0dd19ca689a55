#include "runtime/commands/run_checks.hpp"

#include <fmt/format.h>

#include "runtime/base/text.hpp"
#include "runtime/devices/placement.hpp"
#include "runtime/hub/hub_model.hpp"
#include "runtime/hub/model_source.hpp"
#include "runtime/run/folder_rules.hpp"
#include "runtime/run/starting_weights.hpp"

namespace gputrain {

const RunInputs& RunChecker::load(const Settings& settings, const fs::path& folder,
                                  const TrainOptions& options) {
  list_replaceable_files(folder, settings, options);
  resumed_folder_ = options.resume && !folder.empty() ? std::optional(folder) : std::nullopt;
  checkpoint_ = resumed_folder_ ? find_resume_point(folder) : std::nullopt;
  // The settings that are left out here do not affect the data. A resumed run prepares its data in its own
  // way.
  Properties source =
      without(settings.properties, {"devices.", "optimizer.", "schedule.", "output.", "train.seed",
                                    "train.epochs", "train.max_steps", "train.precision", "train.ema"});
  for (auto& [key, value] : source) value += settings.states(key) ? ", as stated" : "";
  if (!inputs_ || checkpoint_ || source != source_) {
    inputs_.reset();
    inputs_ = RunInputs::load(settings, RunInputs::request_for(settings, checkpoint_));
  } else {
    inputs_->settings = settings;
    inputs_->weights = open_starting_weights(settings);
  }
  source_ = checkpoint_ ? Properties{} : std::move(source);
  return *inputs_;
}

std::string RunChecker::check(std::span<const TaskDevices> tasks) {
  RunInputs& inputs = inputs_.value();
  inputs.fit(tasks);
  inputs.check(batches_of(make_plan(inputs.settings, tasks)), checkpoint_);
  const Timeline timeline = timeline_of(inputs.settings, inputs.dataset.description.layout);
  if (checkpoint_) check_resumable(*checkpoint_, inputs.settings, inputs.dataset.properties, timeline);
  if (resumed_folder_) find_finished_summary(*resumed_folder_, checkpoint_, inputs.settings, timeline);
  return inputs.settings.resolved_yaml;
}

std::vector<std::string> find_missing_inputs(const Settings& settings) {
  const Node config = parse_yaml(settings.resolved_yaml, {});
  std::vector<std::string> warnings;
  const auto check = [&](const std::string& section, const std::string& key) {
    const Node* value = config.find(section)->find(key);
    const std::string name = section + "." + key;
    for (const auto& [dotted, named] : absolute_paths(value != nullptr ? *value : Node(), name)) {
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
