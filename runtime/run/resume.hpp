// Where a run goes on from, and whether it may. All refusals are InputErrors.
#pragma once

#include "runtime/run/checkpoint.hpp"
#include "runtime/run/recipe.hpp"
#include "runtime/run/run_folder.hpp"

namespace gputrain {

struct ResumePoint {
  fs::path file;
  CheckpointHeader header;
  std::vector<std::string> notes;  // on newer ones that are damaged
};

// The newest checkpoint that is whole. Refuses a folder in which all are damaged.
std::optional<ResumePoint> find_resume_point(const fs::path& folder);

// Refuses another experiment or other data. Returns a note if the run has become longer.
std::optional<std::string> check_fit(const ResumePoint& point, const Settings& settings,
                                     const Properties& data, std::int64_t total_steps);

// The summary of a run that leaves nothing to do.
std::optional<Summary> finished_summary(const RunFolder& folder, const std::optional<ResumePoint>& point,
                                        const Settings& settings, const Timeline& timeline);

}  // namespace gputrain
