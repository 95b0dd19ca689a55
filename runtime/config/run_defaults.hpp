// Gives a config the defaults with which a run began, since some depend on the data or on the release.
#pragma once

#include "runtime/config/settings.hpp"

namespace gputrain {

// `stored_yaml` is the run's resolved config. Keys that `settings` states keep their values. Throws
// InputError.
Settings with_defaults_of_run(const Settings& settings, const std::string& stored_yaml);

// Reads a resolved config that a run has stored, with the plugins that `own` names.
Settings read_stored_settings(const std::string& yaml, const Settings& own);

}  // namespace gputrain
