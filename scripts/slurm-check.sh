#!/usr/bin/env bash
# Trains through a real one-node Slurm, with a pre-emption, a kill and a stop on the way.
#
# Usage: scripts/slurm-check.sh [PATH_TO_VOXRECIPE]
# Needs root, and Debian's slurm-wlm, munge and iproute2. The cluster lives in a temporary folder
# and in namespaces of its own, whose only network is loopback, and it ends with this script.
set -euo pipefail

for program in munged slurmctld slurmd sbatch ip unshare; do
    command -v "$program" >/dev/null || {
        echo "$program is missing. Run: apt-get install slurm-wlm munge iproute2" >&2
        exit 2
    }
done
if [ $$ -ne 1 ]; then
    exec unshare --net --uts --pid --fork --kill-child --mount-proc bash "$0" "$@"
fi

voxrecipe=$(realpath --no-symlinks "$(command -v "${1:-voxrecipe}")")
corpus=$(realpath "$(dirname "$0")/../recipes/speakers")
work=$(mktemp -d)
cd "$work"
trap 'rm -rf "$work"' EXIT

fail() {
    tail -n 30 ./*.log runs/*/train/work/slurm/*.out >&2 || true
    echo "slurm-check: FAILED: $1" >&2
    exit 1
}

wait_for() {
    for _ in $(seq 1200); do
        eval "$1" && return
        sleep 0.25
    done
    fail "gave up waiting for: $1"
}

hostname localhost
ip link set lo up
# Slurm resolves no name on a machine whose only address is 127.0.0.1.
ip address add 127.0.0.2/8 dev lo

export SLURM_CONF=$work/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=check
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
# As under the default, proctrack/cgroup, a signal reaches the task and not the agent that it starts.
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MailProg=/bin/true
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost CPUs=1
PartitionName=low Nodes=localhost Default=YES PriorityTier=1
PartitionName=high Nodes=localhost PriorityTier=2
CONF
mkdir state spool
mungekey --create --keyfile=munge.key
munged --foreground --force --key-file="$work/munge.key" --socket="$work/munge.socket" \
    --pid-file="$work/munged.pid" --seed-file="$work/munged.seed" >munged.log 2>&1 &
wait_for '[ -S munge.socket ]'
slurmctld -D >slurmctld.log 2>&1 &
slurmd -D >slurmd.log 2>&1 &
wait_for 'sinfo --noheader --format=%T 2>/dev/null | grep -qx idle'

cat >recipe.yaml <<RECIPE
version: 1
name: check
steps:
  - id: train
    op: train-ddp
    with:
      task: speaker-encoder
      data: $corpus
      model: {channels: 16, embedding_dim: 16}
      crop_seconds: 0.25
      batch_size: 2
      processes: 2
      max_steps: 800
      log_every: 1
RECIPE

start() {
    "$voxrecipe" run recipe.yaml --set 'train.slurm={partition: low, time: 1h}' >"$1" 2>&1 &
    runner=$!
}

echo "slurm-check: pre-empting a job"
start preempted.log
wait_for 'grep -qs "\"step\":5," runs/check/train/work/training/metrics.jsonl'
job=$(squeue --noheader --format=%i)
sbatch --quiet --partition=high --output=/dev/null --wrap=true
wait_for "squeue --noheader --job=$job --format=%T | grep -qx PENDING"
# Slurm would hold the job back for two minutes.
scontrol update JobId="$job" StartTime=now
wait_for 'grep -q "resuming from step" preempted.log'

echo "slurm-check: killing the runner, and taking its job over"
kill -KILL "$runner"
wait "$runner" 2>/dev/null || true
start stopped.log
wait_for 'grep -q "resuming from step" stopped.log'
grep -q "ending the Slurm job" stopped.log || fail "the earlier job was not found"

echo "slurm-check: stopping the runner"
kill -TERM "$runner"
wait "$runner" && fail "the run went on to its end"
grep -q "stopped, with step" stopped.log || fail "the ranks did not save"
[ -z "$(squeue --noheader)" ] || fail "a job was left behind"

start finished.log
wait "$runner" || fail "the run did not finish"
cat preempted.log stopped.log finished.log

"$voxrecipe" run recipe.yaml --out unbroken >unbroken.log 2>&1
diff -r {runs/check,unbroken}/train/checkpoint || fail "the weights differ from an unbroken run's"
echo "slurm-check: passed, with the weights of an unbroken run"
