#!/bin/bash
# sbatch one-gpu.sh --config run.yaml
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=2
#SBATCH --open-mode=append

exec gputrain "$@"
