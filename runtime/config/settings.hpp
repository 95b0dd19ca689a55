// Settings is a whole config with its values checked and typed, and `read_settings` makes one.
#pragma once

#include <gputrain/config.hpp>

#include <optional>
#include <string>

#include "runtime/base/properties.hpp"
#include "runtime/config/sections.hpp"

namespace gputrain {

struct Settings : ConfigKeys {
  DeviceSettings devices;
  ModelSettings model;
  DataSettings data;
  TrainSettings train;
  OptimizerSettings optimizer;
  ScheduleSettings schedule;
  OutputSettings output;
  std::optional<fs::path> output_dir;

  // The config as YAML, with defaults filled in, paths made absolute, and output.dir left out.
  std::string resolved_yaml;
  Properties properties;  // The values of `resolved_yaml`, by dotted key.

  DataJob data_job(const DataRequest& request = {}) const;
};

// Checks and converts every section. Throws InputError.
Settings read_settings(const Config& config);

}  // namespace gputrain
