// A config, checked and typed. docs/config.md explains each field.
#pragma once

#include <gputrain/config.hpp>

#include <optional>
#include <string>

#include "nn/model/model_error.hpp"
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

  Config config;
  std::string resolved_yaml;  // every default filled in, every path absolute, and no output.dir
  Properties properties;      // the same, by dotted key

  // For a setting that turns out not to fit the data or the devices. `key` is dotted.
  [[noreturn]] void refuse(const std::string& key, const std::string& problem) const;
  [[noreturn]] void refuse(const nn::ModelError& error) const;
};

// Throws InputError.
Settings read_settings(const Config& config);

}  // namespace gputrain
