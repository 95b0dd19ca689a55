#!/bin/bash
# sbatch one-node.sh --config run.yaml
# One gputrain starts a rank on each GPU that the job was granted.
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=8
#SBATCH --open-mode=append

exec gputrain "$@"
