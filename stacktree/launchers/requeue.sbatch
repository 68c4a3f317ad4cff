#!/bin/bash
# Runs a job with srun. If it stalls, saves a report and requeues it. The job must resume from its own checkpoint.
#
#   sbatch --nodes=4 --ntasks-per-node=8 --time=12:00:00 requeue.sbatch python train.py
#
# STALL     how long nothing may move (5m). Keep it below NCCL's timeout, which is 10 minutes by default.
# TRIES     how many hangs end the job for good (3).
# ON_HANG   a command to run after each report, such as one that posts to a chat.
#
# A host is excluded if the evidence is about that host or its hardware, or if it held the only suspects of two hangs.
#SBATCH --requeue
#SBATCH --open-mode=append

reports=stacktree-$SLURM_JOB_ID
export HANGS=$reports/hangs  # a line for each: confidence|the suspects' hosts|the hosts to exclude
mkdir -p "$reports" && touch "$HANGS" || exit
try=$(($(wc -l <"$HANGS") + 1))

hosts_to_exclude() {
    local confidence hosts faulty
    IFS='|' read -r confidence hosts faulty < <(tail -n 1 "$HANGS")
    echo "$faulty"
    # A comma or a bracket means several hosts.
    if [[ $confidence != low && $hosts && $hosts != *[,[]* ]]; then
        (($(grep -v '^low|' "$HANGS" | grep -cF "|$hosts|") >= 2)) && echo "$hosts"
    fi
}

requeue() {
    local job=$SLURM_JOB_ID earlier new all
    new=$(hosts_to_exclude | grep . | paste -sd ,)
    earlier=$(squeue --noheader --job "$job" --format %x)
    all=$(printf '%s\n' "$earlier" "$new" | grep . | paste -sd ,)
    echo "stacktree: Requeueing after hang $try.${new:+ Excluding $new.}" >&2
    # Slurm excludes hosts only while a job is pending. The first command also ends this script within seconds,
    # so SIGTERM is ignored, and one scontrol runs all three.
    trap '' TERM
    if [[ $new ]]; then
        printf '%s\n' "requeuehold $job" "update JobId=$job ExcNodeList=$all" "release $job" | scontrol >/dev/null
    else
        scontrol requeue "$job"
    fi
}

after_hang() {
    if ((try < ${TRIES:-3})); then
        requeue
    else
        echo "stacktree: Giving up after $try hangs. The reports are in $reports." >&2
    fi
    exit 124
}
trap after_hang USR2

export ON_HANG SCRIPT_PID=$$
stacktree watch --job "$SLURM_JOB_ID" --stall "${STALL:-5m}" -o "$reports/try-$try" --on-hang '
    echo "$STACKTREE_CONFIDENCE|$STACKTREE_HOSTS|$STACKTREE_EXCLUDE" >>"$HANGS"
    timeout 60 sh -c "$ON_HANG"
    kill -USR2 "$SCRIPT_PID"' &
watcher=$!
trap 'kill "$watcher" 2>/dev/null' EXIT  # or it would go on to watch the next try

# --allow-attach matters only where ptrace is restricted. It runs in the background so that the trap can run.
stacktree run --allow-attach -- srun "$@" &
wait $!
