#include "runtime/run/recipe.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "nn/step/step_graph.hpp"
#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

bool matches(const std::string& pattern, const nn::Parameter& parameter) {
  using enum nn::Role;
  if (parameter.is_statistic()) return false;
  if (pattern == "bias") return parameter.role == bias || parameter.role == norm_bias;
  if (pattern == "norm") return parameter.role == norm_weight || parameter.role == norm_bias;
  return nn::has_name_prefix(parameter.name, pattern);
}

// Every matching group applies in order. A later group overrides only the settings that it states.
nn::ParameterRates rates_of(const OptimizerSettings& optimizer, const nn::Parameter& parameter) {
  double lr_scale = 1;
  double weight_decay = optimizer.weight_decay;
  for (const OptimizerGroup& group : optimizer.groups) {
    if (std::ranges::none_of(group.match,
                             [&](const std::string& pattern) { return matches(pattern, parameter); }))
      continue;
    lr_scale = group.lr_scale.value_or(lr_scale);
    weight_decay = group.weight_decay.value_or(weight_decay);
  }
  return {static_cast<float>(lr_scale), static_cast<float>(weight_decay)};
}

}  // namespace

void check_name_patterns(const Settings& settings, const nn::Parameters& parameters) {
  std::vector<std::string> layers;
  for (const nn::Parameter& parameter : parameters) layers.push_back(parameter.layer_name());
  const auto describe_unmatched = [&](const std::string& pattern) {
    return fmt::format("'{}', which no tensor's name starts with\n{}", printable(pattern),
                       did_you_mean(pattern, layers, "`gputrain model` lists the names"));
  };
  for (const std::string& pattern : settings.model.freeze) {
    const auto is_named = [&](const nn::Parameter& each) { return nn::has_name_prefix(each.name, pattern); };
    if (std::ranges::none_of(parameters, is_named))
      settings.refuse("model.freeze", "lists " + describe_unmatched(pattern));
  }
  for (const OptimizerGroup& group : settings.optimizer.groups) {
    for (const std::string& pattern : group.match) {
      const auto is_matched = [&](const nn::Parameter& each) { return matches(pattern, each); };
      if (pattern != "bias" && pattern != "norm" && std::ranges::none_of(parameters, is_matched))
        throw InputError(group.origin + ": optimizer.groups matches " + describe_unmatched(pattern));
    }
  }
}

nn::Schedule schedule_of(const ScheduleSettings& settings, const Timeline& timeline) {
  const auto in_steps = [&](double epochs) {
    return std::llround(epochs * static_cast<double>(timeline.steps_per_epoch));
  };
  nn::Schedule schedule{settings.kind, settings.warmup_steps.value_or(in_steps(settings.warmup_epochs)),
                        timeline.total_steps, settings.gamma, settings.final};
  for (const double epoch : settings.milestones)
    schedule.milestones[schedule.milestone_count++] = in_steps(epoch);
  return schedule;
}

Timeline timeline_of(const Settings& settings, const nn::DataLayout& data) {
  const TrainSettings& train = settings.train;
  const std::int64_t per_epoch = data.train_samples / train.batch_size;
  constexpr auto endless = static_cast<std::int64_t>(1e15);
  const bool has_epochs = data.mode != nn::DataMode::hosted || settings.data.samples > 0;
  const std::int64_t all_epochs = has_epochs ? per_epoch * train.epochs : endless;
  const std::int64_t total = std::min(all_epochs, train.max_steps.value_or(all_epochs));
  // A run that would log only at its end logs about ten times instead, so that it has a curve.
  const std::int64_t per_log =
      total <= settings.output.log_every ? std::max<std::int64_t>(total / 10, 1) : settings.output.log_every;
  return {per_epoch, total, per_log,
          data.val_samples > 0 ? std::optional(train.validate_every.steps(per_epoch)) : std::nullopt};
}

nn::Ranks ranks_of(const TrainSettings& train, std::span<const int> batches, int rank) {
  return {
      rank, {batches.begin(), batches.end()}, train.exchange.value_or(nn::DType::f32), train.sync_batch_norm};
}

nn::Recipe make_recipe(const Settings& settings, const DataDescription& data, const std::string& precision,
                       std::span<const int> batches, int rank) {
  const TrainSettings& train = settings.train;
  const int begin = std::accumulate(batches.begin(), batches.begin() + rank, 0);
  const int end = begin + batches[rank];
  const auto in_validation = [&](std::int64_t row) {
    return static_cast<int>(row * data.layout.val_samples / train.batch_size);
  };
  return {.model = settings.model.network,
          .data = data.layout,
          .compute_type = precision == "bf16" || precision == "fp8" ? nn::DType::bf16
                          : precision == "fp16"                     ? nn::DType::f16
                                                                    : nn::DType::f32,
          .fp8 = precision == "fp8",
          .objective = train.objective,
          .label_smoothing = static_cast<float>(train.label_smoothing),
          .weighted_classes = !data.class_weights.empty(),

          .optimizer = settings.optimizer.rule,
          .schedule = schedule_of(settings.schedule, timeline_of(settings, data.layout)),
          .rates = [optimizer = settings.optimizer](
                       const nn::Parameter& parameter) { return rates_of(optimizer, parameter); },
          .seed = train.seed,
          .shuffle = train.shuffle,
          .augmentation = settings.data.augment,
          .batch_size = train.batch_size,
          .passes = train.accumulate,
          .batch_slice = {begin, end},
          .val_slice = {in_validation(begin), in_validation(end)},
          .ranks = ranks_of(train, batches, rank),
          .savings = train.savings,
          .is_deterministic = train.deterministic,
          .frozen = settings.model.freeze,
          .saves_weights = rank == 0 && settings.output.save};
}

TracedModel trace_model(const Settings& settings, const nn::DataLayout& layout) try {
  nn::Graph graph;
  nn::ParameterStore store(graph, nn::DType::f32, settings.model.freeze);
  const nn::Tensor input = graph.add(layout.input, layout.has_tokens() ? nn::DType::i32 : nn::DType::f32);
  nn::Forward forward =
      trace(graph, store, settings.model.network, input,
            {.training = false, .output = layout.output, .fp8 = settings.train.precision == "fp8"});
  return {std::move(store.parameters), input, std::move(forward)};
} catch (const nn::ModelError& error) {
  settings.refuse(error);
}

nn::Parameters check_model(const Settings& settings, const DataDescription& data,
                           std::span<const int> batches) {
  if (const nn::Objective& objective = settings.train.objective;
      objective.needs_class_maps && !data.layout.output.is_spatial())
    settings.refuse("train.loss",
                    "is " + objective.name + ", which needs a class for each pixel\nuse cross_entropy");
  nn::Parameters parameters;
  std::set<int> checked;
  try {
    for (int rank = 0; rank < std::ssize(batches); ++rank) {
      if (checked.insert(batches[rank]).second)
        parameters = build_step_graph(make_recipe(settings, data, "fp32", batches, rank)).store.parameters;
    }
  } catch (const nn::ModelError& error) {
    settings.refuse(error);
  }
  check_name_patterns(settings, parameters);
  return parameters;
}

}  // namespace gputrain
