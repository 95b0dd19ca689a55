#!/bin/bash
# sbatch several-nodes.sh --config run.yaml
# The tasks find each other through the run folder, which the nodes must share.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=8
#SBATCH --open-mode=append

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" gputrain "$@"
