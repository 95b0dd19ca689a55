#include "runtime/run/resume.hpp"

#include <fmt/format.h>

#include "runtime/base/text.hpp"
#include "runtime/config/run_defaults.hpp"
#include "runtime/data/data_properties.hpp"
#include "runtime/run/folder_rules.hpp"

namespace gputrain {
namespace {

std::string describe_longer_run(const ScheduleSettings& settings, double lr, const CheckpointHeader& header,
                                const Timeline& timeline) {
  const std::string lengthened =
      fmt::format("the run now has {} steps instead of {}", timeline.total_steps, header.total_steps);
  if (settings.kind != nn::ScheduleKind::cosine && settings.kind != nn::ScheduleKind::linear)
    return lengthened + "; its learning rate does not depend on that";
  nn::Schedule schedule = schedule_of(settings, timeline);
  const auto rate_with = [&](std::int64_t total_steps) {
    schedule.total_steps = total_steps;
    return lr * schedule.factor(std::min(header.trainer_state.step, total_steps - 1));
  };
  return fmt::format(
      "{}; the schedule stretches over them, so the learning rate jumps up from {:.3g} to {:.3g}, and then "
      "falls until the new end",
      lengthened, rate_with(header.total_steps), rate_with(timeline.total_steps));
}

bool is_intact(const fs::path& weights) try {
  open_weights(weights);
  return true;
} catch (const InputError&) {
  return false;
}

}  // namespace

std::optional<ResumePoint> find_resume_point(const fs::path& folder) {
  const std::map<std::int64_t, fs::path> files = RunFolder::checkpoints(folder);
  std::vector<std::string> damaged;
  for (auto newest = files.rbegin(); newest != files.rend(); ++newest) {
    const fs::path& file = newest->second;
    try {
      ResumePoint point{file, CheckpointFile(file).header(), damaged, RunFolder::stored_file_list(folder)};
      if (point.header.trainer_state.step == newest->first) return point;
      throw InputError(
          fmt::format("it holds step {}; give it that name again", point.header.trainer_state.step));
    } catch (const DamagedCheckpoint& error) {
      damaged.push_back(fmt::format("{} is damaged: {}", file.string(), error.what()));
    } catch (const InputError& error) {
      throw InputError(fmt::format("cannot resume from {}\n{}", file.string(), error.what()));
    }
  }
  if (damaged.empty()) return std::nullopt;
  throw_folder_error(
      folder,
      fmt::format(
          "has no checkpoint that is whole\n{}\nrestore one from a copy, or start again with --overwrite",
          first_lines(damaged)));
}

std::optional<std::string> check_resumable(const ResumePoint& point, const Settings& settings,
                                           const Properties& data, const Timeline& timeline) {
  const std::int64_t total_steps = timeline.total_steps;
  const CheckpointHeader& header = point.header;
  const auto compare = [&](const char* what, const Properties& current, const Properties& stored) {
    const std::string changes = differences(current, "now", stored, "in the checkpoint");
    if (changes.empty()) return;
    throw InputError(
        fmt::format("cannot resume from {}: {} has changed\n{}\nundo that, or begin a new run in another "
                    "folder with this file as model.weights",
                    point.file.string(), what, changes));
  };
  compare("the config", experiment_settings(settings),
          experiment_settings(read_stored_settings(header.config, settings)));
  compare("the data", comparable_with(data, header.data), header.data);
  if (total_steps < header.total_steps) {
    throw InputError(
        fmt::format("cannot resume from {}: the run is {} steps long now and {} in the checkpoint\n"
                    "raise train.epochs or train.max_steps; the folder's config.yaml has the earlier values",
                    point.file.string(), total_steps, header.total_steps));
  }
  if (total_steps == header.total_steps) return std::nullopt;
  return describe_longer_run(settings.schedule, settings.optimizer.rule.lr, header, timeline);
}

std::optional<Summary> find_finished_summary(const fs::path& folder, const std::optional<ResumePoint>& point,
                                             const Settings& settings, const Timeline& timeline) {
  std::optional<Summary> summary = RunFolder::stored_summary(folder);
  if (!summary || summary->status == "stopped") return std::nullopt;
  summary->folder = folder;  // The folder may have been moved since the run.
  if (point) {
    const bool has_weights = is_intact(folder / final_weights_name) &&
                             (!summary->best_step || is_intact(folder / best_weights_name));
    return has_weights && (summary->steps == timeline.total_steps ||
                           end_of(point->header.trainer_state, settings, timeline))
               ? summary
               : std::nullopt;
  }
  const bool is_long_enough = summary->steps == timeline.total_steps || summary->status == "stopped_early";
  if (is_long_enough && holds_same_experiment(folder, settings)) return summary;
  throw_folder_error(
      folder,
      "holds a finished run of another config or length, and no checkpoint\n"
      "begin a new run in another folder with its weights as model.weights, or replace it with --overwrite");
}

}  // namespace gputrain
