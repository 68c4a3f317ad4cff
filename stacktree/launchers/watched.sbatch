#!/bin/bash
# Runs a job with srun, and saves a report if it stalls and again shortly before its time limit.
#
#   sbatch --nodes=4 --ntasks-per-node=8 --time=12:00:00 watched.sbatch python train.py
#
# STALL     how long nothing may move (5m). Keep it below NCCL's timeout, which is 10 minutes by default.
# ON_HANG   a command to run after a report: 'scancel $STACKTREE_JOB' frees the nodes.
#
# Slurm sends this signal to the script alone, up to a minute earlier than asked.
#SBATCH --signal=B:USR1@120

reports=stacktree-$SLURM_JOB_ID${SLURM_RESTART_COUNT:+-restart-$SLURM_RESTART_COUNT}

stacktree watch --job "$SLURM_JOB_ID" --stall "${STALL:-5m}" --on-hang "${ON_HANG:-}" -o "$reports/stall" &
watcher=$!
trap 'stacktree attach --job "$SLURM_JOB_ID" -o "$reports/time-limit"; interrupted=yes' USR1

# --allow-attach matters only where ptrace is restricted. It runs in the background so that the trap can run.
stacktree run --allow-attach -- srun "$@" &
job=$!
interrupted=yes
while [[ $interrupted ]]; do
    interrupted=
    wait "$job"
    code=$?
done

kill "$watcher" 2>/dev/null
exit "$code"
