#include "runtime/train/run_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <ctime>
#include <regex>

#include "runtime/config/node.hpp"
#include "runtime/support/hash.hpp"
#include "runtime/support/json.hpp"
#include "runtime/support/posix.hpp"
#include "runtime/support/text.hpp"

namespace gputrain {
namespace {

[[noreturn]] void refuse(const fs::path& folder, const std::string& problem) {
  throw InputError(fmt::format("the output folder {} {}", folder.string(), problem));
}

// The files of the run that the folder holds. Refuses a folder with anything else but Slurm's logs.
std::vector<fs::path> files_of_earlier_run(const fs::path& folder) {
  const std::regex ours(
      R"((config\.yaml|plan\.json|metrics\.jsonl|summary\.json|(model|best)\.safetensors)(\.partial)?|logs/rank-\d+\.log)");
  const std::regex slurm_log(R"(slurm-.*\.(out|err))");
  std::vector<fs::path> files;
  if (!fs::exists(folder)) return files;
  if (!fs::is_directory(folder)) refuse(folder, "is a file\nname a new or empty folder");
  // A config.yaml with no plan beside it is somebody's own.
  const bool holds_a_run = fs::exists(folder / "plan.json");
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const std::string name = entry.path().lexically_relative(folder).string();
    if (std::regex_match(name, slurm_log) || (holds_a_run && name == "logs" && !entry.is_symlink())) continue;
    if (!holds_a_run || !std::regex_match(name, ours))
      refuse(folder, fmt::format("holds {}, which is not part of a run\nname a new or empty folder",
                                 printable(name)));
    files.push_back(entry.path());
  }
  return files;
}

std::vector<fs::path> files_to_replace(const Settings& settings, bool overwrite) try {
  const fs::path& folder = *settings.output_dir;
  std::vector<fs::path> files = files_of_earlier_run(folder);
  if (!files.empty() && !overwrite)
    refuse(folder, "already holds a run\nname another folder, or pass --overwrite to replace that run");
  for (const fs::path& file : files) {
    std::error_code absent;
    if (fs::equivalent(file, settings.config.document().file, absent) ||
        fs::equivalent(file, settings.model.weights.value_or(""), absent)) {
      refuse(folder,
             fmt::format("holds {}, which this run reads and --overwrite would remove\nname another folder",
                         file.filename().string()));
    }
  }
  return files;
} catch (const fs::filesystem_error& error) {
  refuse(*settings.output_dir,
         fmt::format("cannot be read: {}\nname another folder with --output", error.code().message()));
}

// Creating it is what reserves the name, so that runs which start together get different ones.
fs::path create_default_folder(const Settings& settings) {
  const fs::path& file = settings.config.document().file;
  const std::string& yaml = settings.resolved_yaml;
  const std::string experiment = fingerprint(yaml.substr(yaml.find("\nmodel:")));  // whatever devices run it
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> time{};
  std::strftime(time.data(), time.size(), "%Y%m%d-%H%M%S", localtime_r(&now, &local));
  const std::string name =
      fmt::format("runs/{}-{}-{}", file.empty() ? "run" : file.stem().string(), experiment, time.data());
  fs::create_directories("runs");
  fs::path folder = name;
  for (int attempt = 2; !fs::create_directory(folder); ++attempt)
    folder = fmt::format("{}-{}", name, attempt);
  return fs::absolute(folder);
}

}  // namespace

// Where the file system has no locks, the run goes on without one.
RunFolder::RunFolder(fs::path path) : path_(std::move(path)) {
  fs::create_directories(path_);
  lock_ = FileDescriptor(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
    refuse(path_, "is in use by another run\nname another folder, or wait for that run to end");
}

void RunFolder::check(const Settings& settings, bool overwrite) {
  if (settings.output_dir) files_to_replace(settings, overwrite);
}

RunFolder RunFolder::create(const Settings& settings, const Plan& plan, bool overwrite) try {
  RunFolder folder(settings.output_dir ? *settings.output_dir : create_default_folder(settings));
  if (settings.output_dir) {
    for (const fs::path& file : files_to_replace(settings, overwrite)) fs::remove(file);
  }
  fs::create_directories(folder.path_ / "logs");
  folder.write(plan);
  replace_file(folder.path_ / "config.yaml", settings.resolved_yaml);
  return folder;
} catch (const fs::filesystem_error& error) {
  refuse(settings.output_dir.value_or("runs"),
         fmt::format("cannot be written: {}\nname another folder with --output", error.code().message()));
}

void RunFolder::write(const Plan& plan) const { replace_file(path_ / "plan.json", to_json(plan) + "\n"); }

void RunFolder::append(const Progress& progress) const {
  const Json line{{"step", progress.step},
                  {"epoch", progress.epoch},
                  {"loss", progress.loss},
                  {"lr", progress.lr},
                  {"samples_per_s", progress.samples_per_s}};
  append_to_file(path_ / "metrics.jsonl", json_text(line) + "\n");
}

void RunFolder::append(const Validation& validation) const {
  const Json line{{"step", validation.step},
                  {"epoch", validation.epoch},
                  {"val_loss", validation.loss},
                  {"val_accuracy", or_null(validation.accuracy)},
                  {"val_balanced_accuracy", or_null(validation.balanced_accuracy)},
                  {"val_samples", validation.samples}};
  append_to_file(path_ / "metrics.jsonl", json_text(line) + "\n");
}

void RunFolder::write(const Summary& summary) const {
  replace_file(path_ / "summary.json", to_json(summary) + "\n");
}

void RunFolder::write_failure(const std::string& message) const {
  try {
    replace_file(path_ / "summary.json", json_text({{"status", "failed"}, {"error", message}}, 2) + "\n");
  } catch (const RunError&) {
    // the caller is about to report the first error
  }
}

std::string to_json(const Summary& summary) {
  const StepSplit& split = summary.step_split_ms;
  Json diagnosis = Json::array();
  for (const Finding& finding : summary.diagnosis)
    diagnosis.push_back({{"cause", finding.cause}, {"explanation", finding.explanation}});
  return json_text(
      {{"status", summary.status},
       {"backend", summary.backend},
       {"precision", summary.precision},
       {"world_size", summary.world_size},
       {"steps", summary.steps},
       {"skipped_steps", summary.skipped_steps},
       {"train_loss", summary.train_loss},
       {"val_loss", or_null(summary.val_loss)},
       {"val_accuracy", or_null(summary.val_accuracy)},
       {"val_balanced_accuracy", or_null(summary.val_balanced_accuracy)},
       {"val_samples", summary.val_samples},
       {"best_step", or_null(summary.best_step)},
       {"step_ms", summary.step_ms},
       {"samples_per_s", summary.samples_per_s},
       {"step_split_ms",
        {{"compute", split.compute}, {"data", split.data}, {"ranks", split.ranks}, {"host", split.host}}},
       {"diagnosis", diagnosis},
       {"first_step_s", summary.first_step_s},
       {"total_s", summary.total_s},
       {"peak_device_mib", or_null(summary.peak_device_mib)},
       {"folder", summary.folder.string()}},
      2);
}

}  // namespace gputrain
