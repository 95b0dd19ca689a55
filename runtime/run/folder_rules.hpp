// Which folder a run gets, and what it may remove there. All refusals are InputErrors.
#pragma once

#include <gputrain/train.hpp>

#include <vector>

#include "runtime/config/settings.hpp"

namespace gputrain {

constexpr const char* default_parent_folder = "runs";

[[noreturn]] void refuse_folder(const fs::path& folder, const std::string& problem);

// <config name>-<hash of the experiment>-<label>, or with the time as its label.
fs::path default_folder(const Settings& settings, const std::optional<std::string>& label);

// The folder itself, and then with -2, -3 and so on.
fs::path numbered(const fs::path& folder, int number);

// Creating it is what reserves the name, so that runs which start together get different ones.
fs::path create_unused_folder(const fs::path& name);

bool is_slurm_log(const std::string& name);

// The files of the run that the folder holds. Refuses a folder with anything else but Slurm's files.
std::vector<fs::path> files_of_run(const fs::path& folder);

// The same, for a run that starts there from the beginning. Refuses what the options do not allow.
std::vector<fs::path> files_to_replace(const fs::path& folder, const Settings& settings,
                                       const TrainOptions& options);

// Returns the settings that a resumed run may not change. Data paths are left out, because data is compared
// by its contents and may move.
Properties experiment_of(const Settings& settings);

// Returns whether the folder's config.yaml describes the same experiment as `settings`.
bool could_continue(const fs::path& folder, const Settings& settings);

// Throws the error for --resume without --output, which lists the default folders that hold this experiment.
[[noreturn]] void refuse_resume_without_folder(const Settings& settings);

}  // namespace gputrain
