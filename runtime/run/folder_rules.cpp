#include "runtime/run/folder_rules.hpp"

#include <gputrain/errors.hpp>

#include <ctime>
#include <regex>
#include <set>

#include "runtime/base/hash.hpp"
#include "runtime/base/text.hpp"
#include "runtime/config/node.hpp"

namespace gputrain {

void refuse_folder(const fs::path& folder, const std::string& problem) {
  throw InputError(fmt::format("the output folder {} {}", folder.string(), problem));
}

fs::path default_folder(const Settings& settings, const std::optional<std::string>& label) {
  const fs::path& file = settings.config.document().file;
  const std::string& yaml = settings.resolved_yaml;
  const std::string experiment = fingerprint(yaml.substr(yaml.find("\nmodel:")));  // whatever devices run it
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> time{};
  std::strftime(time.data(), time.size(), "%Y%m%d-%H%M%S", localtime_r(&now, &local));
  return fs::absolute(default_parent_folder) / fmt::format("{}-{}-{}",
                                                           file.empty() ? "run" : file.stem().string(),
                                                           experiment, label.value_or(time.data()));
}

fs::path numbered(const fs::path& folder, int number) {
  return number == 1 ? folder : fs::path(fmt::format("{}-{}", folder.string(), number));
}

fs::path create_unused_folder(const fs::path& name) {
  int number = 1;
  while (!fs::create_directories(numbered(name, number))) ++number;
  return numbered(name, number);
}

bool is_slurm_log(const std::string& name) {
  return name.starts_with("slurm-") && (name.ends_with(".out") || name.ends_with(".err"));
}

std::vector<fs::path> files_of_run(const fs::path& folder) try {
  const std::regex ours(
      R"((config\.yaml|plan\.json|metrics\.jsonl|summary\.json|report\.html|(model|best)\.safetensors|)"
      R"(checkpoints/step-\d+\.safetensors)(\.partial|\.damaged)?|logs/rank-\d+\.log|tensorboard/events\.out\.tfevents\.\d+)");
  const std::regex our_folders("logs|checkpoints|tensorboard");
  // Neither a sign of a run nor in its way. NFS leaves the last kind while a removed file is still open.
  const std::regex harmless(
      R"(slurm-(job\.sh|config\.yaml)|plan\.json\.partial|\.(lock-|meeting-|slurm-job).*|(.*/)?\.nfs\w+)");
  std::vector<fs::path> files;
  if (!fs::exists(folder)) return files;
  if (!fs::is_directory(folder)) refuse_folder(folder, "is a file\nname a new or empty folder");
  // A config.yaml with no plan beside it is somebody's own.
  const bool holds_a_run = fs::exists(folder / "plan.json");
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const std::string name = entry.path().lexically_relative(folder).string();
    if (is_slurm_log(name) || std::regex_match(name, harmless) ||
        (holds_a_run && std::regex_match(name, our_folders) && !entry.is_symlink()))
      continue;
    if (!holds_a_run || !std::regex_match(name, ours))
      refuse_folder(
          folder,
          fmt::format("holds {}, which is not part of a run\nmove that, or name a new or empty folder",
                      printable(name)));
    files.push_back(entry.path());
  }
  return files;
} catch (const fs::filesystem_error& error) {
  refuse_folder(folder,
                fmt::format("cannot be read: {}\nname another folder with --output", error.code().message()));
}

std::vector<fs::path> files_to_replace(const fs::path& folder, const Settings& settings,
                                       const TrainOptions& options) {
  std::vector<fs::path> files = files_of_run(folder);
  if (!files.empty() && !options.overwrite && !options.resume) {
    refuse_folder(folder,
                  "already holds a run\npass --resume to continue that run or --overwrite to replace it, or "
                  "name another folder");
  }
  for (const fs::path& file : files) {
    std::error_code absent;
    if ((options.overwrite && fs::equivalent(file, settings.config.document().file, absent)) ||
        fs::equivalent(file, settings.model.weights.value_or(""), absent)) {
      refuse_folder(
          folder,
          fmt::format("holds {}, which this run reads and starting anew would remove\nname another folder",
                      file.filename().string()));
    }
  }
  return files;
}

Properties experiment_of(const Settings& settings) {
  return without(settings.properties,
                 {"devices.", "output.", "model.weights", "data.path", "data.stream", "data.train",
                  "data.val", "train.epochs", "train.max_steps", "train.patience", "train.accumulate",
                  "train.precision", "train.deterministic", "train.timeout"});
}

bool could_continue(const fs::path& folder, const Settings& settings) try {
  return experiment_of(read_settings(Config::load(folder / "config.yaml"))) == experiment_of(settings);
} catch (const InputError&) {
  return false;
}

void refuse_resume_without_folder(const Settings& settings) {
  std::set<std::string> runs;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(default_parent_folder, absent)) {
    if (could_continue(entry, settings)) runs.insert("--output " + entry.path().string());
  }
  throw InputError("--resume needs the run's folder\n" +
                   (runs.empty() ? "name it with --output; runs/ holds no run of this config"
                                 : "add one of these, which hold runs of this config:\n" +
                                       first_lines({runs.rbegin(), runs.rend()})));
}

}  // namespace gputrain
