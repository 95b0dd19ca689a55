// Implements `gputrain submit`: checks each run, writes its config and the batch script, and calls sbatch.
#include "runtime/commands/submit/submit.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <regex>
#include <set>

#include "runtime/base/json.hpp"
#include "runtime/base/posix.hpp"
#include "runtime/base/temporary_files.hpp"
#include "runtime/base/text_table.hpp"
#include "runtime/commands/run_checks.hpp"
#include "runtime/commands/submit/batch_script.hpp"
#include "runtime/commands/sweep/sweep_points.hpp"
#include "runtime/os/process.hpp"
#include "runtime/report/describe.hpp"
#include "runtime/run/folder_rules.hpp"
#include "runtime/yaml/node.hpp"

namespace gputrain {
namespace {

constexpr int cpus_per_rank = 2;
constexpr const char* config_copy_file = "slurm-config.yaml";
constexpr const char* script_file = "slurm-job.sh";

// Returns the elements of an --array option, such as "0-3", "1,4-8:2" or "0-99%4".
std::set<int> parse_array_option(const std::string& option) {
  static const std::regex range(R"((\d{1,7})(?:-(\d{1,7})(?::([1-9]\d{0,6}))?)?)");
  std::set<int> elements;
  for (const std::string& part : split(option.substr(0, option.find('%')), ',')) {
    std::smatch numbers;
    if (!std::regex_match(part, numbers, range)) return {};
    const int first = std::stoi(numbers[1]);
    const int last = numbers[2].matched ? std::stoi(numbers[2]) : first;
    for (int element = first; element <= last && elements.size() <= max_sweep_runs;
         element += numbers[3].matched ? std::stoi(numbers[3]) : 1)
      elements.insert(element);
  }
  return elements;
}

// Returns the job's runs: one for each combination of a sweep, or else for each element of the user's own
// array.
std::vector<SweepPoint> list_runs(const Config& config, const SubmitRequest& request) {
  const std::optional<std::string> array = find_option_value(request.sbatch_options, {"--array", "-a"});
  std::vector<SweepPoint> points = expand_sweeps(config, request.sweeps);
  if (!array || !request.sweeps.empty()) return points;
  points.clear();
  for (const int element : parse_array_option(*array)) points.push_back({config, {}, element});
  if (points.empty() || points.size() > max_sweep_runs)
    throw InputError(fmt::format("--array={} must name 1 to {} elements\nwrite it like --array=0-3",
                                 printable(*array), max_sweep_runs));
  return points;
}

BatchJob make_batch_job(const std::vector<SweepPoint>& points, const SubmitRequest& request,
                        const fs::path& folder) {
  if (find_option_value(request.sbatch_options, {"--nodes", "-N", "--wrap"}) ||
      (!request.sbatch_options.empty() && !request.sbatch_options.front().starts_with('-')))
    throw InputError(
        "after `--` come only options for sbatch, other than --nodes and --wrap\nas in -- --partition=gpu "
        "--time=4:00:00");
  BatchJob job{
      .name = points.front().config.document().file.stem(),
      .nodes = request.nodes,
      .user_options = request.sbatch_options,
      .program = fs::read_symlink("/proc/self/exe"),
      .working_folder = fs::current_path(),
      .is_array = !request.sweeps.empty() || find_option_value(request.sbatch_options, {"--array", "-a"})};
  for (const SweepPoint& point : points) {
    const DeviceSettings devices = read_settings(point.config).devices;
    const int gpus = request.gpus_per_node.value_or(devices.cpu_ranks ? 0 : 1);
    job.gpus_per_node = std::max(job.gpus_per_node, gpus);
    job.cpus_per_node =
        std::max(job.cpus_per_node, cpus_per_rank * devices.cpu_ranks.value_or(gpus * devices.ranks_per_gpu));
    BatchRun run{job.is_array ? folder / numbered_folder_name(point) : folder, {}, point.element};
    if (request.options.resume) run.arguments.emplace_back("--resume");
    if (request.options.overwrite) run.arguments.emplace_back("--overwrite");
    if (request.options.max_restarts > 0)
      run.arguments.push_back(fmt::format("--max-restarts={}", request.options.max_restarts));
    job.runs.push_back(std::move(run));
  }
  return job;
}

// Makes every check that needs no compute node, so that a mistake shows before the job has waited in the
// queue. Returns the resolved config.
std::string check_job_run(RunChecker& checker, const Settings& settings, const BatchJob& job,
                          const fs::path& folder, const TrainOptions& options) {
  list_replaceable_files(folder, settings, options);
  if (fs::exists(folder / config_copy_file) && !options.resume && !options.overwrite)
    throw_folder_error(
        folder,
        "already has a job\nname another folder, or pass --resume or --overwrite once that job has ended");
  const DeviceSettings& devices = settings.devices;
  if (devices.gpus && *devices.gpus != Selectors{"all"})
    settings.refuse("devices.gpus",
                    "names GPUs, but Slurm chooses a job's\nremove it with --set devices.gpus=null, and give "
                    "--gpus-per-node");
  const int ranks_per_node = devices.cpu_ranks.value_or(job.gpus_per_node * devices.ranks_per_gpu);
  for (const auto& log : {find_option_value(job.user_options, {"--output", "-o"}),
                          find_option_value(job.user_options, {"--error", "-e"})}) {
    if (log && fs::weakly_canonical(fs::absolute(*log)).parent_path() == folder &&
        !is_slurm_log(fs::path(*log).filename()))
      throw_folder_error(
          folder, fmt::format("would hold {}, which is not part of a run\nname that log like slurm-%j.err",
                              printable(*log)));
  }
  checker.load(settings, folder, options);
  return checker.check(std::vector(job.nodes, TaskDevices{.cpu_ranks = ranks_per_node}));
}

// In sbatch's file names, % starts a placeholder, and a backslash turns all of them off.
std::string log_pattern(const fs::path& folder, const BatchJob& job) {
  if (folder.string().find('\\') != std::string::npos)
    throw_folder_error(folder, "has a backslash in its path, which Slurm cannot log to\nname another folder");
  return fmt::format("{}/{}", fmt::join(split(folder.string(), '%'), "%%"),
                     job.is_array ? "slurm-%A_%a.out" : "slurm-%j.out");
}

constexpr double slurm_timeout_s = 300;

void check_sbatch_exists() {
  const auto has_sbatch = [](const std::string& folder) {
    return access((folder + "/sbatch").c_str(), X_OK) == 0;
  };
  if (std::ranges::none_of(split(text_variable("PATH"), ':'), has_sbatch))
    throw InputError(
        "there is no sbatch on the PATH\nrun this on a login node of a Slurm cluster; --print shows the "
        "script");
}

// A queued or running job of the same script would read the config copy that this submission is about to
// replace.
void check_script_is_not_queued(const fs::path& script) {
  if (!fs::exists(script)) return;
  const std::string commands =
      output_of({"squeue", {"--noheader", "--format=%o"}}, Environment(), slurm_timeout_s).value_or("");
  if (std::ranges::count(split(commands, '\n'), script.string()) > 0)
    throw_folder_error(script.parent_path(),
                       "has a job that is still queued or running\nwait for it, or end it with scancel");
}

std::string run_sbatch(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), "--parsable");
  const std::optional<std::string> output = output_of({"sbatch", arguments}, Environment(), slurm_timeout_s);
  if (!output)
    throw RunError("sbatch did not answer within 5 minutes\ncheck with squeue whether the job is there");
  for (const std::string& line : split(*output, '\n')) {
    if (std::string id = split(line, ';').front(); parse_number<std::uint64_t>(id)) return id;
  }
  throw InputError(
      fmt::format("sbatch did not take the job\n{}\noptions for it, such as --partition, go after `--`",
                  trimmed(*output)));
}

}  // namespace

std::string preview_script(const Config& config, const SubmitRequest& request) {
  const std::vector<SweepPoint> points = list_runs(config, request);
  const Settings settings = read_settings(points.front().config);
  BatchJob job =
      make_batch_job(points, request, settings.output_dir.value_or(default_folder(settings, std::nullopt)));
  for (std::size_t i = 0; i < points.size(); ++i) {
    fetch_sources(read_settings(points[i].config));
    std::vector<std::string>& arguments = job.runs[i].arguments;
    arguments.insert(arguments.end(), request.config_flags.begin(), request.config_flags.end());
    for (const std::string& change : points[i].changes) arguments.insert(arguments.end(), {"--set", change});
  }
  return batch_script(job);
}

Submission submit(const Config& config, const SubmitRequest& request) try {
  const std::vector<SweepPoint> points = list_runs(config, request);
  const Settings first = read_settings(points.front().config);
  if (request.options.resume && !first.output_dir) throw_resume_needs_folder(first);
  const fs::path name = first.output_dir.value_or(default_folder(first, std::nullopt));
  TentativeFiles written;
  const fs::path folder = first.output_dir ? name : written.adopt(create_unused_folder(name));
  BatchJob job = make_batch_job(points, request, folder);
  std::vector<std::string> resolved_configs;
  RunChecker checker;
  for (std::size_t i = 0; i < points.size(); ++i) {
    resolved_configs.push_back(
        check_job_run(checker, read_settings(points[i].config), job, job.runs[i].folder, request.options));
    job.runs[i].arguments.insert(job.runs[i].arguments.begin(),
                                 {"--config", job.runs[i].folder / config_copy_file});
  }
  const bool has_own_log = find_option_value(request.sbatch_options, {"--output", "-o"}).has_value();
  Submission submission{.script = folder / script_file};
  std::vector<std::string> arguments{submission.script};
  if (!has_own_log) arguments.insert(arguments.begin(), "--output=" + log_pattern(folder, job));

  check_sbatch_exists();
  check_script_is_not_queued(submission.script);
  written.write(submission.script, batch_script(job));
  for (std::size_t i = 0; i < points.size(); ++i) {
    written.write(job.runs[i].folder / config_copy_file, resolved_configs[i]);
    submission.folders.push_back(job.runs[i].folder);
  }
  submission.job_id = run_sbatch(arguments);
  written.keep();
  if (!has_own_log)
    submission.log = folder / fmt::format("slurm-{}{}.out", submission.job_id, job.is_array ? "_*" : "");
  return submission;
} catch (const fs::filesystem_error& error) {
  throw_unwritable(error.path1(), error);
}

std::string to_json(const Submission& submission) {
  return json_text({{"job_id", submission.job_id},
                    {"log", submission.log.empty() ? Json() : Json(submission.log)},
                    {"script", submission.script},
                    {"folders", submission.folders}},
                   2);
}

std::string describe(const Submission& submission) {
  std::vector<Row> rows{
      {"job", submission.job_id},
      {"script", short_path(submission.script)},
      {"log", submission.log.empty() ? "where your --output says" : short_path(submission.log)}};
  for (const fs::path& folder : submission.folders) rows.push_back({"run folder", short_path(folder)});
  return format_table(rows);
}

}  // namespace gputrain
