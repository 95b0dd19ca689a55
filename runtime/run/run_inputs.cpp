#include "runtime/run/run_inputs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "nn/graph/attention_ops.hpp"
#include "nn/graph/layer_ops.hpp"
#include "runtime/base/text.hpp"
#include "runtime/config/run_defaults.hpp"
#include "runtime/devices/placement.hpp"
#include "runtime/hub/hub_model.hpp"
#include "runtime/hub/model_source.hpp"
#include "runtime/run/base_model.hpp"
#include "runtime/run/fitted_defaults.hpp"
#include "runtime/run/folder_rules.hpp"
#include "runtime/run/starting_weights.hpp"

namespace gputrain {
namespace {

void check_sees_no_later_token(const ConfigKeys& settings, const nn::Forward& forward) {
  for (const nn::Op& op : forward.ops) {
    if (const auto* attention = op.get_if<nn::Attention>();
        attention != nullptr && !attention->spec.is_causal)
      settings.refuse(
          "model", "has attention that would see the tokens that it is to predict\ngive it `causal: true`");
    if (op.is<nn::BatchNorm>() || op.name() == "group_norm")
      settings.refuse("model",
                      "has a batch_norm or group_norm, which would see the tokens that it is to predict\nuse "
                      "layer_norm or rms_norm");
  }
}

// A classifier's output could be reshaped to a mask, but its pooling has already discarded all positions.
void check_keeps_places(const Settings& settings, const nn::Forward& forward) {
  const auto is_pooled = [](const nn::TracedLayer& layer) { return layer.kind == "global_avg_pool"; };
  const bool is_classifier = settings.model.hub.library != nn::Library::none;
  if (forward.layers.back().output.size() == 1 &&
      (is_classifier || std::ranges::any_of(forward.layers, is_pooled)))
    settings.refuse("model",
                    "sums up the whole input, and these targets have a class for each pixel\nuse `model: "
                    "unet`, or layers that keep the height and width");
}

// Throws InputError if the model is valid, but would not learn what the data is there to teach. A run that
// has begun is left to go on.
void check_model_suits_data(const Settings& settings, bool starts_a_run, Dataset& dataset) {
  if (settings.model.lora && !settings.model.weights)
    dataset.notes.emplace_back(
        "the base of the adapter is random, which suits only a benchmark; model.from names one");
  const nn::DataLayout& layout = dataset.description.layout;
  const bool has_class_maps = dataset.has_masks || (layout.output.is_spatial() && !layout.has_tokens() &&
                                                    layout.target_type == nn::DType::i32);
  if (!dataset.predicts_next_token && !has_class_maps && settings.train.precision != "fp8") return;
  const nn::Forward forward = trace_model(settings, layout).forward;
  if (starts_a_run && dataset.predicts_next_token) check_sees_no_later_token(settings, forward);
  if (starts_a_run && has_class_maps) check_keeps_places(settings, forward);
  const auto uses_fp8 = [](const nn::Op& op) { return op.is<nn::Linear>() && op.get<nn::Linear>().fp8; };
  if (settings.train.precision == "fp8" && std::ranges::none_of(forward.ops, uses_fp8))
    dataset.notes.emplace_back(
        "no product of this model suits fp8, which takes linear layers on sequences with widths that are "
        "multiples of 16");
}

std::vector<std::string> figures_of_classifier(const nn::DataLayout& layout) {
  if (layout.output.is_spatial())
    return {"val_loss", "val_accuracy", "val_balanced_accuracy", "val_iou", "val_dice"};
  std::vector<std::string> names{"val_loss", "val_accuracy", "val_balanced_accuracy", "val_f1"};
  if (has_roc_curves(layout)) names.emplace_back("val_auc");
  return names;
}

// Throws InputError if the data has no such figure, or if there is no validation set for what needs one.
void check_monitor(const Settings& settings, const nn::DataLayout& layout) {
  const std::vector<std::string> names = figures_of_classifier(layout);
  if (!layout.has_tokens() && !settings.train.is_regression() &&
      std::ranges::count(names, settings.train.monitor) == 0)
    settings.refuse("train.monitor", fmt::format("is {}, which is not measured for these targets\nuse {}",
                                                 settings.train.monitor, listed(names, "or")));
  if (layout.val_samples > 0) return;
  const char* problem = "needs a validation set\nraise data.val_fraction, or remove it";
  if (settings.train.patience) settings.refuse("train.patience", problem);
  if (settings.schedule.kind == nn::ScheduleKind::plateau)
    settings.refuse("schedule", std::string("is plateau, which ") + problem);
}

}  // namespace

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

bool RunInputs::outgrows_its_weights() const {
  if (!weights) return false;
  std::int64_t excess = 0;
  for (const nn::Parameter& parameter : trace_model(settings, dataset.description.layout).parameters)
    excess += parameter.shape.size();
  for (const auto& [name, tensor] : weights->tensors)
    excess -= static_cast<std::int64_t>(2 * tensor.bytes() / tensor.type.bytes);
  return excess > 0;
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
