#include "runtime/run/folder_rules.hpp"

#include <gputrain/errors.hpp>

#include <ctime>
#include <regex>
#include <set>

#include "runtime/base/hash.hpp"
#include "runtime/base/text.hpp"
#include "runtime/config/run_defaults.hpp"
#include "runtime/hub/hub_model.hpp"
#include "runtime/hub/model_source.hpp"
#include "runtime/run/weights_file.hpp"
#include "runtime/yaml/node.hpp"

namespace gputrain {

namespace {

// Returns the starting weights, and the base under them if they are an adapter.
std::vector<fs::path> local_sources_of(const ModelSettings& model) {
  std::vector<fs::path> sources{model.weights.value_or(""), model.base.value_or("")};
  try {
    if (!model.weights || names_hub_model(model.weights->string())) return sources;
    if (const auto base = base_named_in(open_unverified(*model.weights))) sources.emplace_back(base->source);
  } catch (const InputError&) {
    // The run reports unreadable weights if it needs them.
  }
  return sources;
}

}  // namespace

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

bool is_run_file(const std::string& name) {
  static const std::regex run_files(
      R"((config\.yaml|files\.txt|plan\.json|metrics\.jsonl|summary\.json|report\.html|(model|best)\.safetensors|)"
      R"(base-[0-9a-f]{8}\.safetensors(@[^/]*)?|)"
      R"(checkpoints/step-\d+\.safetensors)(\.partial|\.damaged)?|logs/rank-\d+\.log|tensorboard/events\.out\.tfevents\.\d+)");
  return std::regex_match(name, run_files);
}

std::vector<fs::path> list_run_files(const fs::path& folder, bool resumes) try {
  const std::regex run_folders("logs|checkpoints|tensorboard");
  // These files neither indicate a run nor block one. NFS creates .nfs* files while a removed file is still
  // open.
  const std::regex ignored(
      R"(slurm-(job\.sh|config\.yaml)|plan\.json\.partial|\.(lock-|meeting-|move-|slurm-job).*|(.*/)?\.nfs\w+)");
  std::vector<fs::path> files;
  if (!fs::exists(folder)) return files;
  if (!fs::is_directory(folder)) throw_folder_error(folder, "is a file\nname a new or empty folder");
  // A config.yaml without a plan.json beside it is the user's own file.
  const bool holds_a_run = fs::exists(folder / "plan.json");
  std::optional<std::string> foreign;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const std::string name = entry.path().lexically_relative(folder).string();
    if (is_slurm_log(name) || std::regex_match(name, ignored) ||
        (holds_a_run && std::regex_match(name, run_folders) && !entry.is_symlink()))
      continue;
    if (holds_a_run && is_run_file(name))
      files.push_back(entry.path());
    else if (!foreign)
      foreign = name;
    if (foreign && !(resumes && holds_a_run)) break;
  }
  const auto is_checkpoint = [](const fs::path& file) {
    return file.stem().string().starts_with("step-") && file.extension() == ".safetensors";
  };
  if (foreign && !(resumes && std::ranges::any_of(files, is_checkpoint)))
    throw_folder_error(
        folder, fmt::format("holds {}, which is not part of a run\nmove that, or name a new or empty folder",
                            printable(*foreign)));
  return files;
} catch (const fs::filesystem_error& error) {
  throw_folder_error(
      folder, fmt::format("cannot be read: {}\nname another folder with --output", error.code().message()));
}

std::vector<fs::path> list_replaceable_files(const fs::path& folder, const Settings& settings,
                                             const TrainOptions& options) {
  std::vector<fs::path> files = list_run_files(folder, options.resume);
  if (!files.empty() && !options.overwrite && !options.resume) {
    throw_folder_error(
        folder,
        "already holds a run\npass --resume to continue that run or --overwrite to replace it, or "
        "name another folder");
  }
  const std::vector<fs::path> sources =
      files.empty() ? std::vector<fs::path>() : local_sources_of(settings.model);
  for (const fs::path& file : files) {
    const auto is_read = [&](const fs::path& source) {
      // Paths are compared, since the copy of an adapter's base is a hard link to it.
      return (!source.empty() && fs::weakly_canonical(source) == fs::weakly_canonical(file)) ||
             (file.extension() == ".safetensors" && is_same_file(folder, source));
    };
    if ((options.overwrite && is_same_file(file, settings.config.document().file)) ||
        std::ranges::any_of(sources, is_read)) {
      throw_folder_error(
          folder,
          fmt::format("holds {}, which this run reads and starting anew would remove\nname another folder",
                      file.filename().string()));
    }
  }
  return files;
}

Properties experiment_settings(const Settings& settings) {
  Properties properties = without(
      settings.properties,
      {"devices.", "output.", "model.weights", "model.base", "model.plugins", "data.max_left_out",
       "train.validate_every", "train.epochs", "train.max_steps", "train.patience", "train.accumulate",
       "train.precision", "train.deterministic", "train.timeout", "train.recompute", "train.exchange",
       "train.shard_optimizer", "train.shard_weights", "train.offload",
       // A run keeps the name that it had before this key existed.
       settings.train.sync_batch_norm ? "" : "train.sync_batch_norm"});
  const FormatKeys& format = settings.data.keys;
  for (const Keys& keys : {format.paths, format.changeable, format.models}) {
    for (const std::string& key : keys) properties.erase("data." + key);
  }
  return properties;
}

bool holds_same_experiment(const fs::path& folder, const Settings& settings) try {
  const std::string yaml = read_file(folder / "config.yaml", "the run's config", max_yaml_bytes);
  return experiment_settings(read_stored_settings(yaml, settings)) ==
         experiment_settings(with_defaults_of_run(settings, yaml));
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
