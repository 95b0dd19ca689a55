// Finds the checkpoint that a run resumes from, and checks that it fits the config and the data. Every error
// is an InputError.
#pragma once

#include "runtime/run/checkpoint.hpp"
#include "runtime/run/monitor.hpp"
#include "runtime/run/recipe.hpp"
#include "runtime/run/run_folder.hpp"

namespace gputrain {

struct ResumePoint {
  fs::path file;
  CheckpointHeader header;
  std::vector<std::string> notes;  // One note for each newer checkpoint that is damaged.
  std::string file_list;           // The run's list of images, if it has one.
};

// Returns the newest intact checkpoint, or nothing if the folder has no checkpoints. Throws if all of them
// are damaged.
std::optional<ResumePoint> find_resume_point(const fs::path& folder);

// Throws if the settings or the data differ from the checkpoint's, or if the run has become shorter. Returns
// a note for the user if it has become longer.
std::optional<std::string> check_resumable(const ResumePoint& point, const Settings& settings,
                                           const Properties& data, const Timeline& timeline);

// Returns the stored summary if the run in the folder has no steps left to train. Throws if the folder holds
// a different finished run and no checkpoint.
std::optional<Summary> find_finished_summary(const fs::path& folder, const std::optional<ResumePoint>& point,
                                             const Settings& settings, const Timeline& timeline);

}  // namespace gputrain
