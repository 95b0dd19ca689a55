#include "runtime/config/run_defaults.hpp"

#include <fmt/ranges.h>

#include "runtime/plugins/plugins.hpp"
#include "runtime/yaml/node.hpp"

namespace gputrain {

Settings read_stored_settings(const std::string& yaml, const Settings& own) {
  return read_settings(with_plugins(Config::parse(yaml), own.model.plugins));
}

Settings with_defaults_of_run(const Settings& settings, const std::string& stored_yaml) {
  const Settings stored = read_stored_settings(stored_yaml, settings);
  Config config = settings.config;
  const auto inherit = [&](const std::string& key) {
    if (!settings.states(key) && stored.properties.contains(key))
      config.set(key, stored.properties.at(key), "the run's own default");
  };
  if (stored.train.batch_size <= settings.train.batch_size) inherit("train.batch_size");
  if (stored.model.weights && !settings.states("optimizer.lr")) {
    inherit("optimizer.lr");
    inherit("optimizer.clip_norm");
    if (!settings.states("schedule.warmup_epochs")) inherit("schedule.warmup_steps");
  }
  if (settings.model.lora && !settings.model.lora->tokens && stored.model.lora && stored.model.lora->tokens) {
    const std::vector<int>& tokens = *stored.model.lora->tokens;
    config.set("model.lora.tokens", tokens.empty() ? "none" : fmt::format("[{}]", fmt::join(tokens, ", ")),
               "the run's own default");
  }
  for (const std::string& key : settings.data.keys.fitted) {
    if (settings.data.format == stored.data.format) inherit("data." + key);
  }
  Settings inherited = read_settings(config);
  if (inherited.model.yaml != stored.model.yaml) {
    Config::Document document = config.document();
    document.is_causal_on_tokens = false;
    if (Settings earlier = read_settings(document.as_config()); earlier.model.yaml == stored.model.yaml)
      inherited = std::move(earlier);
  }
  inherited.data.host_arrays = settings.data.host_arrays;
  return inherited;
}

}  // namespace gputrain
