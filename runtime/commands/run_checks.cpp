#include "runtime/commands/run_checks.hpp"

#include <fmt/format.h>

#include "runtime/base/text.hpp"
#include "runtime/devices/placement.hpp"
#include "runtime/hub/hub_model.hpp"
#include "runtime/hub/model_source.hpp"
#include "runtime/run/folder_rules.hpp"
#include "runtime/run/starting_weights.hpp"

namespace gputrain {

// The settings that are left out here do not affect the data. A resumed run prepares its data in its own way.
void RunChecker::load(const Settings& settings, const std::optional<ResumePoint>& checkpoint) {
  Properties source =
      without(settings.properties, {"devices.", "optimizer.", "schedule.", "output.", "train.seed",
                                    "train.epochs", "train.max_steps", "train.precision", "train.ema"});
  for (auto& [key, value] : source) value += settings.states(key) ? ", as stated" : "";
  if (!inputs_ || checkpoint || source != source_) {
    inputs_.reset();
    inputs_ = RunInputs::load(settings, RunInputs::request_for(settings, checkpoint));
  } else {
    inputs_->settings = settings;
    inputs_->weights = open_starting_weights(settings);
  }
  source_ = checkpoint ? Properties{} : std::move(source);
}

std::string RunChecker::check(const Settings& settings, std::span<const TaskDevices> tasks,
                              const fs::path& folder, const TrainOptions& options) {
  list_replaceable_files(folder, settings, options);
  const bool resumes = options.resume && !folder.empty();
  const std::optional<ResumePoint> checkpoint = resumes ? find_resume_point(folder) : std::nullopt;
  load(settings, checkpoint);
  RunInputs& inputs = *inputs_;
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
