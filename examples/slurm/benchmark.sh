#!/bin/bash
# sbatch benchmark.sh
# Times a node's GPUs, the links between them, and the built-in models.
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=8
#SBATCH --time=15

exec gputrain bench "$@"
