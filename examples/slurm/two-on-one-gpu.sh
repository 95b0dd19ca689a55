#!/bin/bash
# sbatch two-on-one-gpu.sh --config run.yaml
# Two runs share the one GPU. The limit keeps the first from taking the second's memory.
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --open-mode=append

gputrain "$@" --set devices.memory_limit=45% --set train.seed=1 &
first=$!
gputrain "$@" --set devices.memory_limit=45% --set train.seed=2 &
second=$!

# The job ends with this shell, so on SIGTERM it waits for both checkpoints.
trap 'kill $first $second; wait' TERM
wait $first
status=$?
wait $second && exit $status
