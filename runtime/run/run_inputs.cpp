#include "runtime/run/run_inputs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "nn/graph/attention_ops.hpp"
#include "nn/graph/layer_ops.hpp"
#include "runtime/base/text.hpp"
#include "runtime/config/run_defaults.hpp"
#include "runtime/devices/placement.hpp"
#include "runtime/hub/model_source.hpp"
#include "runtime/run/base_model.hpp"
#include "runtime/run/fitted_defaults.hpp"
#include "runtime/run/memory_plan.hpp"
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

int count_ranks(const Settings& settings, std::span<const TaskDevices> tasks) {
  int ranks = 0;
  for (const TaskDevices& task : tasks) {
    const auto gpus = static_cast<int>(task.selection.gpus.size());
    ranks += gpus == 0 ? task.cpu_ranks : gpus * settings.devices.ranks_per_gpu;
  }
  return ranks;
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

bool can_train(const Settings& stated, const DataDescription& data, std::span<const TaskDevices> tasks,
               bool may_fetch) try {
  const Settings settings = fit_defaults(stated, data, count_ranks(stated, tasks));
  const Fitted fitted = fit_to_memory(settings, data, make_plan(settings, tasks));
  return fitted.fits &&
         (may_fetch || fitted.settings.train.savings.uses_pages() == settings.train.savings.uses_pages());
} catch (const Error&) {
  return false;
}

void RunInputs::fit(std::span<const TaskDevices> tasks) {
  Settings fitted = fit_defaults(settings, dataset.description, count_ranks(settings, tasks));
  note_fitted_defaults(settings, fitted, dataset);
  settings = std::move(fitted);
}

bool RunInputs::outgrows_its_weights() const {
  if (!weights) return false;
  std::int64_t excess = count_values(trace_model(settings, dataset.description.layout).parameters);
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
    if (const auto note = note_on_unused_adapter(settings.model.weights.value()))
      dataset.notes.push_back(*note);
  }
  check_monitor(settings, data.layout);
  return parameters;
}

}  // namespace gputrain
