// Names run folders, and checks that a folder holds only a run's files before any of them is replaced.
#include "runtime/run/folder_rules.hpp"

#include <gputrain/errors.hpp>

#include <ctime>
#include <regex>
#include <set>

#include "runtime/base/hash.hpp"
#include "runtime/base/text.hpp"
#include "runtime/config/node.hpp"
#include "runtime/config/plugins.hpp"

namespace gputrain {

void throw_folder_error(const fs::path& folder, const std::string& problem) {
  throw InputError(fmt::format("the output folder {} {}", folder.string(), problem));
}

void throw_unwritable(const fs::path& folder, const fs::filesystem_error& error) {
  throw_folder_error(folder, fmt::format("cannot be written: {}\nname another folder with --output",
                                         error.code().message()));
}

fs::path default_folder(const Settings& settings, const std::optional<std::string>& label) {
  const fs::path& file = settings.config.document().file;
  const std::string& yaml = settings.resolved_yaml;
  // The hash skips the devices section, which precedes the model.
  const std::string experiment = fingerprint(yaml.substr(yaml.find("\nmodel:")));
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> time{};
  std::strftime(time.data(), time.size(), "%Y%m%d-%H%M%S", localtime_r(&now, &local));
  return fs::absolute(default_parent_folder) / fmt::format("{}-{}-{}",
                                                           file.empty() ? "run" : file.stem().string(),
                                                           experiment, label.value_or(time.data()));
}

fs::path numbered_folder(const fs::path& folder, int number) {
  return number == 1 ? folder : fs::path(fmt::format("{}-{}", folder.string(), number));
}

fs::path create_unused_folder(const fs::path& name) {
  int number = 1;
  while (!fs::create_directories(numbered_folder(name, number))) ++number;
  return numbered_folder(name, number);
}

bool is_slurm_log(const std::string& name) {
  return name.starts_with("slurm-") && (name.ends_with(".out") || name.ends_with(".err"));
}

std::vector<fs::path> list_run_files(const fs::path& folder) try {
  const std::regex run_files(
      R"((config\.yaml|files\.txt|plan\.json|metrics\.jsonl|summary\.json|report\.html|(model|best)\.safetensors|)"
      R"(checkpoints/step-\d+\.safetensors)(\.partial|\.damaged)?|logs/rank-\d+\.log|tensorboard/events\.out\.tfevents\.\d+)");
  const std::regex run_folders("logs|checkpoints|tensorboard");
  // These files neither indicate a run nor block one. NFS creates .nfs* files while a removed file is still
  // open.
  const std::regex ignored(
      R"(slurm-(job\.sh|config\.yaml)|plan\.json\.partial|\.(lock-|meeting-|slurm-job).*|(.*/)?\.nfs\w+)");
  std::vector<fs::path> files;
  if (!fs::exists(folder)) return files;
  if (!fs::is_directory(folder)) throw_folder_error(folder, "is a file\nname a new or empty folder");
  // A config.yaml without a plan.json beside it is the user's own file.
  const bool holds_a_run = fs::exists(folder / "plan.json");
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const std::string name = entry.path().lexically_relative(folder).string();
    if (is_slurm_log(name) || std::regex_match(name, ignored) ||
        (holds_a_run && std::regex_match(name, run_folders) && !entry.is_symlink()))
      continue;
    if (!holds_a_run || !std::regex_match(name, run_files))
      throw_folder_error(
          folder,
          fmt::format("holds {}, which is not part of a run\nmove that, or name a new or empty folder",
                      printable(name)));
    files.push_back(entry.path());
  }
  return files;
} catch (const fs::filesystem_error& error) {
  throw_folder_error(
      folder, fmt::format("cannot be read: {}\nname another folder with --output", error.code().message()));
}

std::vector<fs::path> list_replaceable_files(const fs::path& folder, const Settings& settings,
                                             const TrainOptions& options) {
  std::vector<fs::path> files = list_run_files(folder);
  if (!files.empty() && !options.overwrite && !options.resume) {
    throw_folder_error(
        folder,
        "already holds a run\npass --resume to continue that run or --overwrite to replace it, or "
        "name another folder");
  }
  const fs::path weights = settings.model.weights.value_or("");
  for (const fs::path& file : files) {
    std::error_code ignored_error;
    if ((options.overwrite && fs::equivalent(file, settings.config.document().file, ignored_error)) ||
        fs::equivalent(file, weights, ignored_error) ||
        (file.extension() == ".safetensors" && fs::equivalent(folder, weights, ignored_error))) {
      throw_folder_error(
          folder,
          fmt::format("holds {}, which this run reads and starting anew would remove\nname another folder",
                      file.filename().string()));
    }
  }
  return files;
}

Properties experiment_settings(const Settings& settings) {
  return without(
      settings.properties,
      {"devices.", "output.", "model.weights", "model.base", "model.plugins", "data.path", "data.masks",
       settings.data.format == DataSettings::npy ? "data.split_by" : "",
       settings.data.format == DataSettings::npy ? "data.split_order" : "", "data.tokenizer", "data.stream",
       "data.skip_unreadable", "data.train", "data.val", "train.epochs", "train.max_steps", "train.patience",
       "train.accumulate", "train.precision", "train.deterministic", "train.timeout", "train.recompute",
       "train.exchange", "train.shard_optimizer",
       // A run keeps the name that it had before this key existed.
       settings.train.sync_batch_norm ? "" : "train.sync_batch_norm"});
}

bool holds_same_experiment(const fs::path& folder, const Settings& settings) try {
  const Settings stored =
      read_settings(with_plugins(Config::load(folder / "config.yaml"), settings.model.plugins));
  const bool may_have_shrunk =
      !settings.train.states_batch_size && stored.train.batch_size < settings.train.batch_size;
  const std::vector<std::string> open_keys{may_have_shrunk ? "train.batch_size" : ""};
  return without(experiment_settings(stored), open_keys) == without(experiment_settings(settings), open_keys);
} catch (const InputError&) {
  return false;
}

void throw_resume_needs_folder(const Settings& settings) {
  std::set<std::string> runs;
  std::error_code ignored_error;
  for (const fs::directory_entry& entry : fs::directory_iterator(default_parent_folder, ignored_error)) {
    if (holds_same_experiment(entry, settings)) runs.insert("--output " + entry.path().string());
  }
  throw InputError("--resume needs the run's folder\n" +
                   (runs.empty() ? "name it with --output; runs/ holds no run of this config"
                                 : "add one of these, which hold runs of this config:\n" +
                                       first_lines({runs.rbegin(), runs.rend()})));
}

}  // namespace gputrain
