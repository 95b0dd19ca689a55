#include "runtime/commands/model_summary.hpp"

#include <fmt/ranges.h>

#include "nn/models/builtin.hpp"
#include "runtime/base/json.hpp"
#include "runtime/base/text_table.hpp"
#include "runtime/commands/inference/inference.hpp"
#include "runtime/devices/assign.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/devices/placement.hpp"
#include "runtime/hub/hub_model.hpp"
#include "runtime/kinds/arrays/options.hpp"
#include "runtime/kinds/text/text_rule.hpp"
#include "runtime/plugins/plugins.hpp"
#include "runtime/run/fitted_defaults.hpp"
#include "runtime/run/run_inputs.hpp"

namespace gputrain {
namespace {

// A name that matches no tensor is only noted, since this command is how users find the right one.
ModelSummary summarize_for_shapes(const Settings& settings, const nn::DataLayout& layout) {
  ModelSummary summary{trace_model(settings, layout), layout.input_dims()};
  try {
    check_name_patterns(settings, summary.model.parameters);
  } catch (const InputError& error) {
    summary.notes.push_back(fmt::format("{}", fmt::join(split(error.what(), '\n'), "; ")));
  }
  return summary;
}

Dataset load_data(const Settings& settings) {
  return settings.data.comes_from_host()
             ? load_dataset(settings.data_job({DataUse::train_on_host_batches}))
             : load_dataset(settings.data_job(RunInputs::request_for(settings, std::nullopt)));
}

// If the config's GPUs are not available, as on a login node, this plans for one GPU of unlimited size.
Plan plan_or_assume(const Settings& settings) {
  const DeviceSettings& devices = settings.devices;
  try {
    Plan found = plan(settings.config);
    const bool limits_a_gpu = devices.memory_limit_bytes || devices.memory_limit_fraction;
    if (found.backend == "cuda" || devices.cpu_ranks || !limits_a_gpu) return found;
  } catch (const DeviceError&) {
    // The GPU below takes their place.
  }
  const Gpu gpu{.compute_capability = 90, .memory_mib = 1 << 30};
  return {.backend = "cuda",
          .world_size = 1,
          .batch_size = settings.train.batch_size,
          .ranks = {{.batch = settings.train.batch_size, .gpu = gpu}}};
}

// The data's defaults depend on the number of ranks, and the plan on those defaults.
std::optional<StepMemory> find_step_memory(const Settings& stated, const DataDescription& data,
                                           const std::function<Plan(const Settings&)>& plan_for) try {
  const Settings settings = fit_defaults(stated, data, plan_for(stated).world_size);
  const Plan plan = plan_for(settings);
  const Settings fitted = fit_to_memory(settings, data, plan).settings;
  return StepMemory{memory_of_ranks(fitted, data, plan), plan, choose_precision(settings.train, plan),
                    fitted};
} catch (const std::runtime_error&) {
  return std::nullopt;  // The layers and tensors of a config that cannot train are still worth showing.
}

const RankMemory& largest_need(const StepMemory& step) {
  return *std::ranges::max_element(step.ranks, {},
                                   [](const RankMemory& rank) { return rank.needed.total(); });
}

// Returns a sentence about the first rank whose device is too small, or nothing if the step fits.
std::optional<std::string> find_misfit(const StepMemory& step) {
  const auto tight = std::ranges::find_if_not(step.ranks, &RankMemory::fits);
  if (tight == step.ranks.end()) return std::nullopt;
  return fmt::format("the run {} fit: {}", tight->may_fit() ? "may not" : "does not",
                     describe_shortage(*tight, step.plan.ranks[tight - step.ranks.begin()]));
}

ModelSummary summarize_builtin(const std::string& name, const std::function<Config(Config)>& with_flags) {
  const nn::BuiltinModel& builtin = nn::model_table().at(name);
  const bool takes_tokens = builtin.classes == 0;
  Config config = Config::parse(fmt::format("{{model: {}, data: {{format: host}}}}", name));
  if (!takes_tokens)
    config.set("data.shape", nn::format_sample(builtin.input))
        .set("data.classes", std::to_string(builtin.classes));
  if (builtin.gives_masks) {
    const Shape input = read_settings(with_flags(config)).data_job().options<ArrayOptions>().shape;
    config.set("data.target_shape", nn::format_dims({input.begin() + 1, input.end()}));
  }
  const Settings settings = read_settings(with_flags(config));
  ModelSummary summary = summarize_for_shapes(settings, load_data(settings).description.layout);
  const int outputs = summary.model.forward.output.shape.c;
  summary.notes.push_back(takes_tokens ? fmt::format("this assumes a context of {} and a vocabulary of {} "
                                                     "tokens; data.context and model.options change them",
                                                     summary.input.front(), outputs)
                                       : fmt::format("this assumes inputs of {} and {} classes; a run takes "
                                                     "both from its data, which --config shows",
                                                     nn::format_dims(summary.input), outputs));
  if (std::error_code ignored; fs::exists(name, ignored))
    summary.notes.push_back(
        fmt::format("this is the built-in model; for the run of that name, write ./{}", name));
  return summary;
}

// A weights file does not record what was frozen, but a run folder's config does.
ModelSummary summarize_run(const fs::path& run, const std::function<Config(Config)>& with_flags) {
  const StoredModel model = read_model_file(run);
  // This command is how a model gets into the cache for a machine without a network.
  if (model.layout.has_tokens() && names_hub_model(run.string())) find_text_rule(model.source);
  Config config = config_without_data(model);
  if (std::error_code ignored; fs::exists(run / "config.yaml", ignored)) {
    const Config found = with_plugins(Config::load(run / "config.yaml"), plugins_of(with_flags(config)));
    config.set("model.freeze", json_text(read_settings(found).model.freeze), run / "config.yaml");
  }
  return summarize_for_shapes(read_settings(with_flags(config)), model.layout);
}

// Counts as PyTorch does, without the running statistics.
std::int64_t count_parameters(nn::Parameters parameters) {
  std::erase_if(parameters, std::mem_fn(&nn::Parameter::is_statistic));
  return count_values(parameters);
}

const char* describe_training(const nn::Parameter& parameter) {
  if (parameter.is_frozen) return "frozen";
  return parameter.is_statistic() ? "running statistic" : "trainable";
}

}  // namespace

ModelSummary summarize_model(const Config& config, const std::optional<Inventory>& machine) {
  const Settings settings = read_settings(config);
  if (machine) plan(config, *machine);  // This reports a selection that the machine cannot meet.
  const Dataset dataset = load_data(settings);
  ModelSummary summary = summarize_for_shapes(settings, dataset.description.layout);
  summary.memory = find_step_memory(settings, dataset.description, [&](const Settings& fitted) {
    return machine ? plan(fitted.config, *machine) : plan_or_assume(fitted);
  });
  return summary;
}

// The shapes are known for made-up samples and for tokens. If the context is left to the data, the shortest
// shows whether the model can fit at all.
void add_memory_needs(const Config& config, Plan& plan) try {
  const Settings stated = read_settings(config);
  if (!stated.data.has_tokens && stated.data.format != "synthetic") return;
  const bool is_settled = stated.data.format != "text" || stated.states("data.context");
  Config made_up = config;
  if (stated.data.format != "synthetic")
    made_up.set("data",
                fmt::format("{{format: synthetic, context: {}, samples: {}}}",
                            is_settled ? stated.properties.at("data.context") : "2", 2 * plan.batch_size));
  const Settings settings = read_settings(made_up.set("train.batch_size", std::to_string(plan.batch_size)));
  const std::optional<StepMemory> step =
      find_step_memory(settings, load_dataset(settings.data_job()).description,
                       [&](const Settings& /*fitted*/) { return plan; });
  if (!step) return;
  if (const auto misfit = find_misfit(*step)) plan.warnings.push_back(*misfit);
  if (is_settled) plan.savings = by_key(step->fitted.train.savings);
  for (RankPlan& rank : plan.ranks) {
    const auto tensors_mib = static_cast<std::int64_t>(step->ranks[rank.rank].needed.total() >> 20) + 1;
    if (is_settled) rank.needed_mib = tensors_mib + (rank.gpu ? rank_overhead_mib : 0);
  }
} catch (const std::exception&) {
  // Only the data could tell.
}

ModelSummary summarize_model(const std::string& name_or_run,
                             const std::function<Config(Config)>& with_flags) {
  const std::string name = lowercase(name_or_run);
  if (nn::model_table().contains(name)) return summarize_builtin(name, with_flags);
  if (name.ends_with(".yaml") || name.ends_with(".yml"))
    throw InputError(
        fmt::format("{0} is a config, not a run\nwrite gputrain model --config {0}", name_or_run));
  if (std::error_code error; !names_hub_model(name_or_run) && !fs::exists(name_or_run, error) && !error) {
    throw InputError(
        fmt::format("'{}' is neither a built-in model nor a file or folder\ncheck the path, or use {}",
                    name_or_run, listed(nn::model_table().names(), "or")));
  }
  return summarize_run(name_or_run, with_flags);
}

std::string to_json(const ModelSummary& summary) {
  const TracedModel& model = summary.model;
  Json tensors = Json::array();
  for (const nn::Parameter& parameter : model.parameters)
    tensors.push_back({{"name", parameter.name},
                       {"shape", parameter.torch_shape},
                       {"trainable", parameter.is_trainable()}});
  Json layers = Json::array();
  for (const nn::TracedLayer& layer : model.forward.layers)
    layers.push_back({{"name", layer.name}, {"kind", layer.kind}, {"output", layer.output}});
  Json memory;
  if (const auto& step = summary.memory) {
    memory = {{"bytes", largest_need(*step).needed.total()},
              {"activation_bytes", largest_need(*step).needed.activations},
              {"fits", step->is_for_real_devices() ? Json(!find_misfit(*step)) : Json()},
              {"backend", step->plan.backend},
              {"precision", step->precision},
              {"ranks", step->plan.world_size},
              {"accumulate", step->fitted.train.accumulate},
              {"host_bytes", largest_need(*step).needed_on_host}};
    memory.update(by_key(step->fitted.train.savings));
  }
  return json_text({{"parameters", count_parameters(model.parameters)},
                    {"trainable", count_trainable(model.parameters)},
                    {"input", summary.input},
                    {"tensors", tensors},
                    {"layers", layers},
                    {"memory", memory},
                    {"notes", summary.notes}},
                   2);
}

std::string describe(const ModelSummary& summary) {
  const TracedModel& model = summary.model;
  std::vector<Row> layers{{"layer", "kind", "output"}, {"", "input", nn::format_dims(summary.input)}};
  for (const nn::TracedLayer& layer : model.forward.layers)
    layers.push_back({layer.name, layer.kind, nn::format_dims(layer.output)});
  std::vector<Row> tensors{{"tensor", "shape", "in training"}};
  for (const nn::Parameter& parameter : model.parameters)
    tensors.push_back({parameter.name, nn::format_dims(parameter.torch_shape), describe_training(parameter)});
  std::string text = fmt::format("{}\n{}\n{} parameters, of which {} are trainable\n", format_table(layers),
                                 format_table(tensors), fmt::group_digits(count_parameters(model.parameters)),
                                 fmt::group_digits(count_trainable(model.parameters)));
  if (const auto& step = summary.memory) {
    const bool is_on_gpu = step->plan.backend == "cuda";
    const nn::MemoryEstimate& needed = largest_need(*step).needed;
    text += fmt::format("the step needs {}{}, of which activations take {}; that is for {} in {}, with {}\n",
                        human_bytes(needed.total()),
                        is_on_gpu ? fmt::format(" beside {} MiB for CUDA itself", rank_overhead_mib) : "",
                        human_bytes(needed.activations),
                        counted(step->plan.world_size, is_on_gpu ? "GPU rank" : "CPU rank"), step->precision,
                        describe_savings(step->fitted.train));
    if (const std::size_t on_host = largest_need(*step).needed_on_host; on_host > 0)
      text += fmt::format("train.offload also needs {} of the host's memory\n", human_bytes(on_host));
    if (step->is_for_real_devices())
      text += find_misfit(*step).value_or("it fits on the selected devices") + "\n";
  }
  for (const std::string& note : summary.notes) text += "note: " + printable(note) + "\n";
  return text;
}

}  // namespace gputrain
