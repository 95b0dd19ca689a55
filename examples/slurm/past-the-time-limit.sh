#!/bin/bash
# sbatch past-the-time-limit.sh --config run.yaml
# Two minutes before the limit the run stops with a checkpoint, and the job queues again to carry on.
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=2
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

folder=runs/job-$SLURM_JOB_ID # in place of --output
last_checkpoint() {
  find "$folder/checkpoints" -name 'step-*.safetensors' -printf '%f\n' 2>/dev/null | tr -cd '0-9\n' | sort -n | tail -n 1
}
before=$(last_checkpoint)

# In the background, since a shell takes no signal while it waits for a command.
gputrain "$@" --output "$folder" &
run=$!
warned=false
trap 'warned=true; kill -USR1 $run' USR1
trap 'warned=false; kill $run' TERM
while [[ $(jobs -r) ]]; do wait $run; done
wait $run
status=$?

# 75 means stopped with a checkpoint. An attempt that got no further would come back for ever.
after=$(last_checkpoint)
if ((status == 75 && ${after:-0} > ${before:-0})) && $warned; then
  scontrol requeue "$SLURM_JOB_ID" || echo "the job was not requeued; continue with --resume --output $folder" >&2
fi
exit $status
