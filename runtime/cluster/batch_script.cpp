#include "runtime/cluster/batch_script.hpp"

#include <fmt/ranges.h>
#include <gputrain/errors.hpp>

#include <algorithm>

#include "runtime/support/text.hpp"

namespace gputrain {
namespace {

constexpr const char* supervision = R"script(
last_checkpoint() {
  find "$folder/checkpoints" -name 'step-*.safetensors' -printf '%f\n' 2>/dev/null | tr -cd '0-9\n' | sort -n | tail -n 1
}
before=$(last_checkpoint)

# In the background, since a shell takes no signal while it waits for a command.
srun ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} "$gputrain" "${arguments[@]}" --output "$folder" &
step=$!
warned=false cancelled=false
trap 'warned=true; kill -USR1 $step' USR1
trap 'cancelled=true' TERM
while jobs -r | grep -q .; do wait $step; done
wait $step
status=$?

# 75 means stopped with a checkpoint. An array's own job id would requeue all of its elements.
job=${SLURM_ARRAY_TASK_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
job=${job:-$SLURM_JOB_ID}
if ((status == 75)) && $warned && ! $cancelled && [[ $(squeue --noheader --format=%T --jobs="$job") == RUNNING ]]; then
  after=$(last_checkpoint)
  if ((${after:-0} > ${before:-0})); then
    echo "the time limit is near: requeuing job $job at step $after"
    scontrol requeue "$job"
  else
    echo "not requeuing, since this attempt made no progress; ask for more --time" >&2
  fi
fi
exit $status
)script";

bool is_plain(const std::string& word) {
  return !word.empty() && std::ranges::all_of(word, [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-+=.,:/@%").find(static_cast<char>(c)) != std::string_view::npos;
  });
}

std::string for_shell(const std::string& word) {
  return is_plain(word) ? word : fmt::format("'{}'", fmt::join(split(word, '\''), "'\\''"));
}

// sbatch reads its lines itself, with backslashes and quotes but no expansion.
std::string for_sbatch(const std::string& word) {
  if (printable(word) != word)
    throw InputError(
        fmt::format("the sbatch option '{}' holds a control character\nremove it", printable(word)));
  if (is_plain(word)) return word;
  std::string quoted = "\"";
  for (const char c : word) quoted += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return quoted + '"';
}

std::string directives(const BatchJob& job) {
  const auto unless_given = [&](const std::string& option, const std::vector<std::string>& names) {
    return has_option(job.site_options, names) ? "" : "#SBATCH " + option + "\n";
  };
  std::string text =
      unless_given("--job-name=" + for_sbatch(printable(job.name)), {"--job-name", "-J"}) +
      fmt::format("#SBATCH --nodes={}\n", job.nodes) +
      unless_given("--ntasks-per-node=1", {"--ntasks", "--ntasks-per-node", "--ntasks-per-gpu", "-n"});
  if (job.gpus_per_node > 0)
    text += unless_given(fmt::format("--gres=gpu:{}", job.gpus_per_node),
                         {"--gres", "--gpus", "--gpus-per-node", "--gpus-per-task", "-G"});
  text += unless_given(fmt::format("--cpus-per-task={}", job.cpus_per_node),
                       {"--cpus-per-task", "--cpus-per-gpu", "-c"}) +
          unless_given("--signal=B:USR1@120", {"--signal"}) + unless_given("--requeue", {"--no-requeue"}) +
          "#SBATCH --open-mode=append";
  if (job.is_array)
    text += "\n" + std::string(trimmed(
                       unless_given(fmt::format("--array=0-{}", job.runs.size() - 1), {"--array", "-a"})));
  for (const std::string& word : job.site_options)
    text += (word.starts_with('-') ? "\n#SBATCH " : " ") + for_sbatch(word);
  return text + "\n";
}

std::string assignments(const BatchRun& run) {
  std::vector<std::string> words(run.arguments.size());
  std::ranges::transform(run.arguments, words.begin(), for_shell);
  return fmt::format("folder={} arguments=({})", for_shell(run.folder), fmt::join(words, " "));
}

}  // namespace

bool has_option(const std::vector<std::string>& options, const std::vector<std::string>& names) {
  return std::ranges::any_of(options, [&](const std::string& option) {
    const std::string name =
        option.starts_with("--") ? option.substr(0, option.find('=')) : option.substr(0, 2);
    return std::ranges::count(names, name) > 0;
  });
}

std::string batch_script(const BatchJob& job) {
  std::string text = fmt::format("#!/bin/bash\n{}\ncd {} || exit\ngputrain={}\n", directives(job),
                                 for_shell(job.working_folder), for_shell(job.program));
  if (!job.is_array) return text + assignments(job.runs.front()) + "\n" + supervision;
  text += "case $SLURM_ARRAY_TASK_ID in\n";
  for (std::size_t i = 0; i < job.runs.size(); ++i)
    text += fmt::format("  {}) {} ;;\n", i, assignments(job.runs[i]));
  return text + "  *) exit 2 ;;\nesac\n" + supervision;
}

}  // namespace gputrain
