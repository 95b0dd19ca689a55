// Reads what a comparison needs from run folders, and ranks the runs.
#pragma once

#include <gputrain/sweep.hpp>

#include "runtime/base/files.hpp"
#include "runtime/base/properties.hpp"

namespace gputrain {

struct RunRecord {
  ComparedRun run;  // With all its settings.
  Properties data;  // As its newest checkpoint has them. They are empty if there is none.
  // These two are set for a regression that monitors val_loss, which is in standardised units.
  std::optional<double> mae_at_best;
  std::string units;  // It is the same for runs whose losses can be compared.
};

bool holds_a_run(const fs::path& folder);

// Returns the record of a run that has not started.
RunRecord record_of_config(const std::string& resolved_yaml);
// Throws InputError.
RunRecord record_of_folder(const fs::path& folder);

Comparison rank_runs(std::vector<RunRecord> records);

}  // namespace gputrain
