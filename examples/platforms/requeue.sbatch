#!/bin/bash
#SBATCH --requeue
#SBATCH --open-mode=append
#
# Runs a command under srun. If it fails and another attempt can help, the job is requeued without the nodes at fault.
#
#   sbatch --nodes 4 --ntasks-per-node 8 requeue.sbatch python train.py
most_requeues=3
attempt=${SLURM_RESTART_COUNT:-0}
run=rankwatch-runs/$SLURM_JOB_ID-$attempt

srun rankwatch watch --out "$run" --on-hang kill --slurm-comment -- "$@"
status=$?

class='' retry=no exclude=''
# A copy that took over from the head has the later verdict.
for file in "$run/retry" "$run"/copy-*/retry; do
  # shellcheck source=/dev/null
  [ ! -f "$file" ] || . "$file"
done
# A job that Slurm has ended is Slurm's to requeue.
if [ "$status" = 0 ] || [ "$retry" != yes ] || [ "$class" = preempted ] || [ "$attempt" -ge "$most_requeues" ]; then
  exit "$status"
fi

# Slurm knows a node by its short name.
exclude=$(sed -E 's/\.[^,]*//g' <<<"$exclude")
earlier=$(squeue --noheader --jobs "$SLURM_JOB_ID" --format %x)
echo "Requeueing after $class${exclude:+, without $exclude}" >&2
# Slurm changes the list only of a job that does not run, and requeueing sends this script SIGTERM.
trap '' TERM
scontrol requeue "$SLURM_JOB_ID"
[ -z "$exclude" ] || scontrol update JobId="$SLURM_JOB_ID" ExcNodeList="${earlier:+$earlier,}$exclude"
exit "$status"
