#include "runtime/run/run_inputs.hpp"

#include <fmt/format.h>

#include <utility>

#include "nn/graph/attention_ops.hpp"
#include "nn/graph/layer_ops.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/token_stream.hpp"
#include "runtime/devices/placement.hpp"
#include "runtime/formats/hub.hpp"
#include "runtime/run/folder_rules.hpp"
#include "runtime/run/monitor.hpp"
#include "runtime/run/starting_weights.hpp"

namespace gputrain {
namespace {

// Notes the settings that are valid, but hardly what the user meant.
void add_model_notes(const Settings& settings, const nn::DataLayout& layout,
                     std::vector<std::string>& notes) {
  const bool reads_text =
      settings.data.format == DataSettings::tokens || settings.data.format == DataSettings::text;
  if (settings.model.lora && !settings.model.weights)
    notes.emplace_back(
        "the base of the adapter is random, which suits only a benchmark; model.from names one");
  if (!reads_text && settings.train.precision != "fp8") return;
  bool sees_ahead = false;
  bool mixes_positions = false;
  bool has_fp8 = false;
  for (const nn::Op& op : trace_model(settings, layout).forward.ops) {
    if (const auto* attention = op.get_if<nn::Attention>()) sees_ahead |= !attention->spec.is_causal;
    mixes_positions |= op.is<nn::BatchNorm>() || op.name() == "group_norm";
    if (const auto* linear = op.get_if<nn::Linear>()) has_fp8 |= linear->fp8;
  }
  if (reads_text && sees_ahead)
    notes.emplace_back("the model's attention sees the tokens that it is to predict; give it `causal: true`");
  if (reads_text && mixes_positions)
    notes.emplace_back(
        "a batch_norm or group_norm sees the tokens that the model is to predict; use layer_norm or "
        "rms_norm");
  if (settings.train.precision == "fp8" && !has_fp8)
    notes.emplace_back(
        "no product of this model suits fp8, which takes linear layers on sequences with widths that are "
        "multiples of 16");
}

}  // namespace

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
  add_model_notes(settings, data.layout, dataset.notes);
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
  inputs.check(batches_of(make_plan(inputs.settings, tasks)));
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

}  // namespace gputrain
