// Generates a Slurm batch script: the #SBATCH directives, each run's arguments, and the shell code that
// requeues the job.
#include "runtime/commands/submit/batch_script.hpp"

#include <fmt/ranges.h>
#include <gputrain/errors.hpp>

#include <algorithm>

#include "runtime/base/text.hpp"
#include "runtime/data/transformed.hpp"

namespace gputrain {
namespace {

// The end of every script. It runs gputrain under srun, forwards Slurm's time limit warning (SIGUSR1), and
// requeues the job if the run then stopped with a new checkpoint.
constexpr const char* script_body = R"script(
last_checkpoint() {
  find "$folder/checkpoints" -name 'step-*.safetensors' -printf '%f\n' 2>/dev/null | tr -cd '0-9\n' | sort -n | tail -n 1
}
before=$(last_checkpoint)

# srun answers SIGTERM by killing its tasks, and Slurm may signal this shell's descendants or its process group.
# So srun runs under an orphan in a group of its own, which reports srun's process id and then its exit status.
exec 3>&1
exec 4< <(set -m; {
  srun ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} "$gputrain" "${arguments[@]}" --output "$folder" >&3 &
  echo $!
  wait $!
  echo $?
} &)
read -r -u 4 step
warned=false cancelled=false
trap 'warned=true; kill -USR1 $step' USR1
trap 'cancelled=true' TERM
until read -r -t 1 -u 4 status; do (($? > 128)) || exit 1; done

# 75 means stopped with a checkpoint. An array's own job id would requeue all of its elements.
job=${SLURM_ARRAY_TASK_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
job=${job:-$SLURM_JOB_ID}
if ((status == 75)) && $warned && ! $cancelled; then
  after=$(last_checkpoint)
  if ! command -v scontrol >/dev/null || ! command -v squeue >/dev/null; then
    echo "cannot requeue, since scontrol or squeue is not on this node's PATH; submit again with --resume" >&2
  elif ((${after:-0} <= ${before:-0})); then
    echo "not requeuing, since this attempt made no progress; ask for more --time" >&2
  elif [[ $(squeue --noheader --format=%T --jobs="$job") == RUNNING ]]; then
    echo "the time limit is near: requeuing job $job at step $after"
    scontrol requeue "$job" || echo "Slurm did not requeue it; submit again with --resume" >&2
  fi
fi
exit $status
)script";

bool needs_no_quotes(const std::string& word) {
  return !word.empty() && std::ranges::all_of(word, [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-+=.,:/@%").find(static_cast<char>(c)) != std::string_view::npos;
  });
}

std::string quote_for_shell(const std::string& word) {
  return needs_no_quotes(word) ? word : fmt::format("'{}'", fmt::join(split(word, '\''), "'\\''"));
}

// sbatch parses #SBATCH lines itself. It honours backslashes and quotes, and expands nothing.
std::string quote_for_sbatch(const std::string& word) {
  if (printable(word) != word)
    throw InputError(
        fmt::format("the sbatch option '{}' holds a control character\nremove it", printable(word)));
  if (needs_no_quotes(word)) return word;
  std::string quoted = "\"";
  for (const char c : word) quoted += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return quoted + '"';
}

bool asks_for_gpus(const std::vector<std::string>& options) {
  const std::string gres = find_option_value(options, {"--gres"}).value_or("");
  return gres.find("gpu") != std::string::npos || gres.find("shard") != std::string::npos ||
         find_option_value(options, {"--gpus", "--gpus-per-node", "--gpus-per-task", "-G"});
}

// sbatch keeps only the last --gres, so the user's other resources are repeated after the GPUs.
std::string gres_directive(const BatchJob& job) {
  const std::string others = find_option_value(job.user_options, {"--gres"}).value_or("");
  if (job.gpus_per_node == 0 || asks_for_gpus(job.user_options)) return "";
  return fmt::format("\n#SBATCH --gres=gpu:{}{}", job.gpus_per_node,
                     others.empty() ? "" : quote_for_sbatch("," + others));
}

std::string format_directives(const BatchJob& job) {
  const auto unless_given = [&](const std::string& option, const std::vector<std::string>& names) {
    return find_option_value(job.user_options, names) ? "" : "#SBATCH " + option + "\n";
  };
  const std::string one_task =
      unless_given("--ntasks-per-node=1", {"--ntasks", "--ntasks-per-node", "--ntasks-per-gpu", "-n"});
  const bool knows_ranks_per_node =
      job.gpus_per_node == 0 || (!one_task.empty() && !asks_for_gpus(job.user_options));
  const std::string cpus = knows_ranks_per_node
                               ? fmt::format("--cpus-per-task={}", job.cpus_per_node)
                               : fmt::format("--cpus-per-gpu={}", job.cpus_per_node / job.gpus_per_node);
  std::string text =
      unless_given("--job-name=" + quote_for_sbatch(printable(job.name)), {"--job-name", "-J"}) +
      fmt::format("#SBATCH --nodes={}\n", job.nodes) + one_task +
      unless_given(cpus, {"--cpus-per-task", "--cpus-per-gpu", "-c"}) +
      unless_given("--signal=B:USR1@120", {"--signal"}) + unless_given("--requeue", {"--no-requeue"}) +
      "#SBATCH --open-mode=append";
  if (job.is_array)
    text += "\n" + std::string(trimmed(
                       unless_given(fmt::format("--array=0-{}", job.runs.size() - 1), {"--array", "-a"})));
  for (const std::string& word : job.user_options)
    text += (word.starts_with('-') ? "\n#SBATCH " : " ") + quote_for_sbatch(word);
  return text + gres_directive(job) + "\n";
}

// Returns the shell assignments of the variables that script_body reads.
std::string format_assignments(const BatchRun& run) {
  const std::vector<std::string> words = transformed(run.arguments, quote_for_shell);
  return fmt::format("folder={} arguments=({})", quote_for_shell(run.folder), fmt::join(words, " "));
}

}  // namespace

std::optional<std::string> find_option_value(const std::vector<std::string>& options,
                                             const std::vector<std::string>& names) {
  std::optional<std::string> value;
  for (std::size_t i = 0; i < options.size(); ++i) {
    const std::string& option = options[i];
    const bool is_long = option.starts_with("--");
    const std::string name = option.substr(0, is_long ? option.find('=') : 2);
    if (std::ranges::count(names, name) == 0) continue;
    value = option != name           ? option.substr(name.size() + (is_long ? 1 : 0))
            : i + 1 < options.size() ? options[i + 1]
                                     : "";
  }
  return value;
}

std::string batch_script(const BatchJob& job) {
  std::string text = fmt::format("#!/bin/bash\n{}\ncd {} || exit\ngputrain={}\n", format_directives(job),
                                 quote_for_shell(job.working_folder), quote_for_shell(job.program));
  if (!job.is_array) return text + format_assignments(job.runs.front()) + "\n" + script_body;
  text += "case $SLURM_ARRAY_TASK_ID in\n";
  for (const BatchRun& run : job.runs)
    text += fmt::format("  {}) {} ;;\n", run.element, format_assignments(run));
  return text + "  *) exit 2 ;;\nesac\n" + script_body;
}

}  // namespace gputrain
