#!/bin/bash
# sbatch several-nodes.sh --config run.yaml
# The tasks find each other through the run folder, which the nodes must share.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=8
#SBATCH --open-mode=append

# srun answers SIGTERM by killing its tasks, and Slurm may signal this shell's descendants or its process group.
# So srun runs under an orphan in a group of its own, and the shell waits for its exit status.
exec 3>&1
exec 4< <(set -m; {
  srun --cpus-per-task="$SLURM_CPUS_PER_TASK" gputrain "$@" >&3
  echo $?
} &)
trap '' TERM
read -r -u 4 status
exit "${status:-1}"
