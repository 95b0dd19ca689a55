// Builds the config, loads the data and runs the workers for `gputrain eval` and `gputrain predict`.
#include "runtime/commands/inference/inference.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/base/text.hpp"
#include "runtime/commands/local_job.hpp"
#include "runtime/data/data_properties.hpp"
#include "runtime/devices/local_devices.hpp"
#include "runtime/formats/foreign_files.hpp"
#include "runtime/kinds/pictures/options.hpp"
#include "runtime/plugins/plugins.hpp"
#include "runtime/run/checkpoint.hpp"
#include "runtime/run/load_weights.hpp"
#include "runtime/run/memory_plan.hpp"
#include "runtime/run/run_folder.hpp"

namespace gputrain {
namespace {

// Returns a config for running the model, without a `data` section.
Config inference_config(const StoredModel& model) {
  return Config::parse("train: {batch_size: 1000000}")
      .set("model", model.yaml, model.file)
      .set_text("model.weights", model.source)
      .set_text("train.loss", model.loss, model.file);
}

// Returns a config with the `data` settings of a config file, except for the normalisation and the tokenizer,
// which come from the stored model.
Config config_with_data_of(const fs::path& file, const StoredModel& model,
                           const std::vector<fs::path>& plugins) {
  Config config = with_plugins(inference_config(model), plugins);
  const Properties all = read_settings(with_plugins(Config::load(file), plugins)).properties;
  for (const auto& [key, value] : without(all, {"data.normalize", "data.normalize_targets",
                                                model.schema.attachment.is_null() ? "" : "data.tokenizer"})) {
    if (key.starts_with("data.")) config.set(key, value, file);
  }
  return config;
}

// Returns a config whose `data` section reads the files in the format that the model was trained on.
Config config_for(const StoredModel& model, const InferenceFiles& files) {
  const bool has_tokens = model.layout.has_tokens();
  if (!has_tokens && files.inputs.size() == 1) refuse_foreign_file(files.inputs.front());
  const auto configure = kind_of(model.schema.format, has_tokens).configure_inference;
  if (configure == nullptr)
    throw InputError("this model's kind of data takes no other files\nname a config with eval --data");
  Config config = inference_config(model);
  configure(model, files, config);
  if (model.schema.ignore_label) config.set_text("data.ignore_label", *model.schema.ignore_label);
  return config;
}

// Returns whether the validation set differs from the one that the run used. The weights and the checkpoints
// record its checksums; without either, only the number of samples can be compared.
bool validated_on_other_data(const StoredModel& model, const fs::path& folder, const Dataset& dataset) {
  Properties stored = model.data_properties;
  for (const auto& [step, checkpoint] : RunFolder::checkpoints(folder))
    stored.merge(peek_data_properties(checkpoint));
  const auto differs = [&](const char* key) {
    return stored.contains(key) && dataset.properties.contains(key) &&
           stored.at(key) != dataset.properties.at(key);
  };
  // Another context cuts the same text into other samples.
  if (dataset.description.layout.input != model.layout.input) return differs(data_key::split_text_checksum);
  if (differs(data_key::image_list_checksum)) return true;
  if (!stored.empty())
    return of_validation(stored) != of_validation(comparable_with(dataset.properties, stored));
  const std::optional<Summary> summary = RunFolder::stored_summary(folder);
  return summary && summary->val_samples > 0 &&
         summary->val_samples != dataset.description.layout.val_samples;
}

// Returns whether the data has the samples that the run split, even if they were moved or sorted since.
bool splits_the_same_samples(const StoredModel& model, const Dataset& dataset) {
  return std::ranges::any_of(
      std::array{data_key::split_rows_checksum, data_key::split_text_checksum}, [&](const char* key) {
        return model.data_properties.contains(key) && dataset.properties.contains(key) &&
               model.data_properties.at(key) == dataset.properties.at(key);
      });
}

// Returns the files from which a config's validation set is split off.
Properties sources_of(const Config& config) {
  Properties sources;
  for (const auto& [key, value] : read_settings(config).properties) {
    if (key == "data.path" || key == "data.train" || key == "data.val") sources[key] = value;
  }
  return sources;
}

// Weights may lie in any folder, whose summary.json is then another program's.
std::optional<Summary> summary_beside(const StoredModel& model) try {
  return RunFolder::stored_summary(folder_for(model.file));
} catch (const InputError&) {
  return std::nullopt;
}

}  // namespace

Config config_without_data(const StoredModel& model) {
  return inference_config(model).set(
      "data", model.layout.has_tokens() ? "{format: host, type: int32}" : "{format: host}");
}

Settings settings_without_data(const StoredModel& model, const std::function<Config(Config)>& with_flags) {
  return read_settings(with_flags(config_without_data(model)));
}

// Older weights do not record their precision, but their run's summary does.
std::string usual_precision(const StoredModel& model, const Settings& settings) {
  if (settings.states("train.precision")) return "auto";
  if (!model.precision.empty()) return model.precision;
  const std::optional<Summary> summary = summary_beside(model);
  if (!summary) return base_named_in(model.tensors) ? "auto" : "fp32";
  return precision_of_validation(summary->precision);
}

Inference Inference::of_labelled(const InferenceRequest& request, const std::optional<fs::path>& data,
                                 const std::optional<fs::path>& targets) {
  const StoredModel model = read_model_file(request.run);
  const std::string extension = lowercase(data.value_or("").extension().string());
  if (data && extension != ".yaml" && extension != ".yml") {
    Config config = config_for(model, {{*data}, targets});
    const Config asked = request.with_flags(config);
    // The context may grow unless a flag sets it, which shows in that the flags override a made-up one.
    const bool may_lengthen =
        model.layout.has_tokens() && model.schema.rules >= DataRules::version_3 &&
        read_settings(request.with_flags(config.set("data.context", "2"))).properties.at("data.context") ==
            "2";
    return {request, model, asked, {.use = DataUse::evaluate_all, .may_lengthen_context = may_lengthen}};
  }
  const fs::path run_config = folder_for(model.file) / "config.yaml";
  if (!data && !fs::exists(run_config))
    throw InputError(fmt::format("{} is not in its run folder, so its data is unknown\nname some with --data",
                                 model.file.string()));
  const std::vector<fs::path> plugins = plugins_of(request.with_flags(config_without_data(model)));
  const auto data_of = [&](const fs::path& file) { return config_with_data_of(file, model, plugins); };
  const Config asked = request.with_flags(data_of(data.value_or(run_config)));
  // Another config may name the run's own data, which must then be split as the run split it.
  const bool is_own_data =
      !data || (fs::exists(run_config) && sources_of(asked) == sources_of(data_of(run_config)));
  const auto split_of = [](const Config& of) {
    const DataSettings settings = read_settings(of).data;
    return std::pair(settings.val_fraction, settings.split_seed);
  };
  const bool keeps_split = is_own_data && split_of(asked) == split_of(data_of(run_config));
  Inference inference(
      request, model, asked,
      {.use = DataUse::evaluate_held_out,
       .file_list = keeps_split ? RunFolder::stored_file_list(run_config.parent_path()) : ""});
  if (const auto summary = summary_beside(model); is_own_data && summary && summary->backend != "cpu") {
    const TrainSettings train = read_settings(with_plugins(Config::load(run_config), plugins)).train;
    inference.own_validation_ = {
        nn::ceil_div(train.batch_size, std::max(1, summary->world_size) * train.accumulate),
        train.deterministic};
  }
  const Dataset& dataset = inference.dataset_;
  const bool is_split_off = !dataset.has_given_validation;
  if (!is_own_data && !splits_the_same_samples(model, dataset)) return inference;
  if (!validated_on_other_data(model, run_config.parent_path(), dataset) &&
      !(is_own_data && is_split_off && !keeps_split))
    return inference;
  if (is_split_off)
    throw InputError(
        "the data or its split has changed since the run, so the samples that would be held out now may be "
        "ones that it trained on\nundo that, or name data that the model has not seen with --data");
  request.on_note("the data has changed since the run, so this is not the validation set that the run had");
  return inference;
}

Inference Inference::of_inputs(const InferenceRequest& request, const std::vector<fs::path>& inputs) {
  const StoredModel model = read_model_file(request.run);
  const Config config = config_for(model, {.inputs = inputs, .are_for_prediction = true});
  return {request, model, request.with_flags(config), {.use = DataUse::predict, .inputs = inputs}};
}

Inference::Inference(const InferenceRequest& request, const StoredModel& model, const Config& config,
                     DataRequest data_request)
    : settings_(read_settings(config)),
      usual_precision_(usual_precision(model, settings_)),
      use_(data_request.use),
      on_note_(request.on_note),
      output_guard_(request.overwrite) {
  if (settings_.train.objective.targets == nn::TargetKind::classes)
    settings_.data.classes = model.layout.output.c;
  data_request.trained_with = model;
  dataset_ = load_dataset(settings_.data_job(data_request));
  output_guard_.protect(model);
  for (const fs::path& input : data_request.inputs) output_guard_.protect(input);
  output_guard_.protect_paths_in(settings_.resolved_yaml);
  DataDescription& data = dataset_.description;
  if (data.layout.val_samples == 0)
    throw InputError("this run has no validation set\nname data to evaluate on with --data");
  // A language model may be evaluated with another context.
  const bool has_tokens = data.layout.has_tokens();
  if (use_ != DataUse::predict && !has_tokens && data.layout.output != model.layout.output)
    throw InputError(
        fmt::format("the targets have the shape {}, and the model's have {}\ngive it data like that which it "
                    "was trained on",
                    nn::format_sample(data.layout.output), nn::format_sample(model.layout.output)));
  if (!has_tokens) data.layout.output = model.layout.output;
  check_shapes_match(model.tensors, without_base(trace_model(settings_, data.layout).parameters), settings_);
  if (const auto note = note_on_unused_adapter(model.source)) request.on_note(*note);
  data.target_normalization = model.targets;
  data.schema.class_names = model.schema.class_names;
  data.schema.target_columns = model.schema.target_columns;
  if (use_ == DataUse::predict) dataset_.has_masks = has_masks(model.schema);
  for (const std::string& note : dataset_.notes) request.on_note(note);
}

EvalStats Inference::run(const std::function<void(const Outputs&)>& on_outputs) const {
  const LocalDevices local = select_local_devices(settings_, {});
  const std::array tasks{local.devices};
  const Plan devices = make_plan(settings_, tasks);
  const std::string precision = choose_precision(settings_.train, devices, usual_precision_);
  const int samples_per_rank = nn::ceil_div(dataset_.description.layout.val_samples, devices.world_size);
  // On a GPU, the last bits of a result depend on the kernels, and so on the size of a batch.
  const bool repeats_validation = own_validation_ && devices.backend != "cpu";
  const auto [rows, offloads] =
      fit_inference(settings_, dataset_.description, precision, devices,
                    repeats_validation ? std::optional(own_validation_->rows) : std::nullopt);
  Config config = settings_.config;
  config.set(
      "train.batch_size",
      std::to_string(devices.world_size * (repeats_validation ? rows : std::min(rows, samples_per_rank))));
  if (repeats_validation && own_validation_->is_deterministic) config.set("train.deterministic", "true");
  Settings settings = read_settings(config);
  settings.train.savings = {.offload = offloads};
  const Plan plan = make_plan(settings, tasks);

  constexpr int batches_worth_tuning = 8;
  const WorkerJob job{.purpose = use_ == DataUse::predict ? WorkerJob::predict : WorkerJob::evaluate,
                      .precision = precision,
                      .data = dataset_.description,
                      .tunes = samples_per_rank / rows >= batches_worth_tuning};
  const auto on_message = [&](const WorkerMessage& message) {
    if (const auto* outputs = std::get_if<Outputs>(&message)) on_outputs(*outputs);
    if (const auto* note = std::get_if<Note>(&message)) on_note_(note->text);
  };
  EvalStats stats;
  for (const WorkerResult& result :
       run_local_job(plan, local.devices, settings, job, dataset_, {.on_message = on_message})) {
    if (result.data_error) throw InputError(*result.data_error);
    stats.merge(result.stats);
  }
  return stats;
}

}  // namespace gputrain
