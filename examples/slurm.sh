#!/bin/bash
# With titer's environment active:  sbatch examples/slurm.sh STUDY WORKSPACE [OWNER/REPO]
# WORKSPACE must outlive the job, on a file system with locks.
#SBATCH --job-name=titer
#SBATCH --nodes=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --mem=128G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@180
set -u
study=$1 out=$2 repo=${3:-}

titer run "$study" --out "$out" &
titer=$!

# Near the time limit, signal titer alone: Ray's workers must live to save their resume points.
out_of_time=
trap 'out_of_time=yes; kill -TERM "$titer"' USR1
wait "$titer"
status=$?
if [ -n "$out_of_time" ]; then
    wait "$titer"
    exec scontrol requeue "$SLURM_JOB_ID"
fi

if [ "$status" = 0 ] && [ -n "$repo" ]; then
    exec titer push "$study" "$repo" --out "$out"
fi
exit "$status"
