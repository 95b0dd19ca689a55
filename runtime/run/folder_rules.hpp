// Decides which folder a run writes to, and which files it may replace there. Every error is an InputError.
#pragma once

#include <gputrain/train.hpp>

#include <vector>

#include "runtime/config/settings.hpp"

namespace gputrain {

constexpr const char* default_parent_folder = "runs";

// Throws an InputError that reads "the output folder <folder> <problem>".
[[noreturn]] void throw_folder_error(const fs::path& folder, const std::string& problem);
[[noreturn]] void throw_unwritable(const fs::path& folder, const fs::filesystem_error& error);

// Returns runs/<config name>-<hash of the settings>-<label>. The label defaults to the current time.
fs::path default_folder(const Settings& settings, const std::optional<std::string>& label);

// Returns `folder` for number 1, and `folder` with the suffix -2, -3 and so on for higher numbers.
fs::path numbered_folder(const fs::path& folder, int number);

// Creates the first numbered variant of `name` that does not exist. Creation reserves the name, so runs that
// start together get different folders.
fs::path create_unused_folder(const fs::path& name);

bool is_slurm_log(const std::string& name);

// `name` is relative to the run folder.
bool is_run_file(const std::string& name);

// Lists the files of the run in the folder. Throws if the folder holds anything that neither a run nor Slurm
// wrote, unless the run `resumes` from a checkpoint, which leaves other files alone.
std::vector<fs::path> list_run_files(const fs::path& folder, bool resumes);

// Lists the files that a run must remove to start from step 0 in the folder. Throws if the options do not
// allow that, or if the run reads one of the files.
std::vector<fs::path> list_replaceable_files(const fs::path& folder, const Settings& settings,
                                             const TrainOptions& options);

// Returns the settings that a resumed run may not change. Data paths are left out, because data is compared
// by its contents and may move.
Properties experiment_settings(const Settings& settings);

// Returns whether the folder's config.yaml describes the same experiment as `settings`.
bool holds_same_experiment(const fs::path& folder, const Settings& settings);

// Throws the error for --resume without --output, which lists the default folders that hold this experiment.
[[noreturn]] void throw_resume_needs_folder(const Settings& settings);

}  // namespace gputrain
