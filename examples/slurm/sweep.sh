#!/bin/bash
# sbatch sweep.sh --config run.yaml
# Each element trains with another rate, in a folder of its own.
#SBATCH --array=0-2
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=2
#SBATCH --open-mode=append

rates=(0.01 0.003 0.001)
exec gputrain "$@" --set optimizer.lr="${rates[SLURM_ARRAY_TASK_ID]}"
