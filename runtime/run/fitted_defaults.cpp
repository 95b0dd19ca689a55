#include "runtime/run/fitted_defaults.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "runtime/run/recipe.hpp"

namespace gputrain {
namespace {

// AdamW's usual rate would undo what trained weights have learned. SGD's steps are small enough as they are.
bool needs_tuning_defaults(const Settings& settings) {
  return settings.model.weights && !settings.states("optimizer.lr") &&
         settings.optimizer.rule.kind == nn::OptimizerKind::adamw;
}

// docs/performance.md has the measurements behind these rates.
double rate_for_tuning(const Settings& settings, const nn::DataLayout& layout) {
  if (settings.model.lora) return 5e-4;
  if (layout.has_tokens()) return 5e-5;
  const nn::Parameters parameters = trace_model(settings, layout).parameters;
  const auto first_trained = std::ranges::find_if(parameters, &nn::Parameter::is_trainable);
  if (first_trained != parameters.end() && first_trained->layer_name() == parameters.back().layer_name())
    return 1e-3;
  const auto has = [&](nn::Role role) {
    return std::ranges::count(parameters, role, &nn::Parameter::role) > 0;
  };
  const bool has_layer_norms = has(nn::Role::norm_weight) && !has(nn::Role::running_mean);
  return has_layer_norms ? 5e-5 : 5e-4;
}

int default_batch_size(const Settings& settings, const DataDescription& data, int ranks) {
  const nn::DataLayout& layout = data.layout;
  int batch = settings.train.batch_size;
  if (layout.mode == nn::DataMode::hosted) return batch;

  batch = std::min(batch, data.largest_default_batch.value_or(batch));
  // At a low rate, a small set needs more steps than large batches would give it.
  constexpr unsigned steps_per_epoch = 24;
  const int smallest = std::min(batch, layout.has_tokens() ? 2 : 16);
  if (needs_tuning_defaults(settings))
    batch =
        std::clamp(static_cast<int>(std::bit_floor(layout.train_samples / steps_per_epoch)), smallest, batch);
  // Each rank needs a sample.
  return std::min({std::max(batch, ranks), settings.train.batch_size, layout.train_samples});
}

}  // namespace

Settings fit_defaults(const Settings& settings, const DataDescription& data, int ranks) {
  Config config = settings.config;
  const auto set = [&](const std::string& key, const auto& value) {
    if (!settings.states(key)) config.set(key, fmt::format("{}", value), "the default");
  };
  for (const auto& [key, value] : data.fitted_keys) {
    if (key != "model.lora.tokens")
      set(key, value);
    else if (settings.model.lora && !settings.model.lora->tokens)
      config.set(key, value, "the default");
  }
  set("train.batch_size", default_batch_size(settings, data, ranks));
  if (!needs_tuning_defaults(settings)) return read_settings(config);
  set("optimizer.lr", rate_for_tuning(settings, data.layout));
  set("optimizer.clip_norm", 1);
  if (!settings.states("schedule.warmup_epochs"))
    set("schedule.warmup_steps",
        std::min<std::int64_t>(timeline_of(read_settings(config), data.layout).total_steps / 10, 100));
  return read_settings(config);
}

void note_fitted_defaults(const Settings& stated, const Settings& fitted, Dataset& dataset) {
  const int batch = fitted.train.batch_size;
  if (batch < stated.train.batch_size && batch == dataset.description.layout.train_samples)
    dataset.notes.push_back(fmt::format(
        "a batch holds all {} training samples; a smaller train.batch_size gives more steps", batch));
  if (stated.model.lora && !stated.model.lora->tokens && fitted.model.lora->tokens)
    dataset.notes.push_back(
        fmt::format("the base does not end its answers with the chat's end mark, so the adapter also trains "
                    "the rows of {} marks",
                    fitted.model.lora->tokens->size()));
  if (needs_tuning_defaults(stated))
    dataset.notes.push_back(
        fmt::format("to keep what the weights have learned, optimizer.lr is {}", fitted.optimizer.rule.lr));
}

}  // namespace gputrain
