// Settings is a whole config with its values checked and typed, and `read_settings` makes one.
#pragma once

#include <gputrain/config.hpp>

#include <optional>
#include <string>

#include "runtime/base/properties.hpp"
#include "runtime/config/settings_types.hpp"

namespace gputrain {

struct Settings {
  DeviceSettings devices;
  ModelSettings model;
  DataSettings data;
  TrainSettings train;
  OptimizerSettings optimizer;
  ScheduleSettings schedule;
  OutputSettings output;
  std::optional<fs::path> output_dir;

  Config config;  // The config that these settings were read from.
  // The config as YAML, with defaults filled in, paths made absolute, and output.dir left out.
  std::string resolved_yaml;
  Properties properties;  // The values of `resolved_yaml`, by dotted key.

  // Returns whether the config itself gives the dotted key a value, rather than a default or model.from.
  bool states(const std::string& key) const;

  // Throws an InputError that says where the dotted `key` was written, followed by `problem`. It is for
  // settings that turn out not to suit the data or the devices.
  [[noreturn]] void refuse(const std::string& key, const std::string& problem) const;
  // Throws an InputError that says where the failing layer was written.
  [[noreturn]] void refuse(const nn::ModelError& error) const;
};

// Checks and converts every section. Throws InputError.
Settings read_settings(const Config& config);

}  // namespace gputrain
