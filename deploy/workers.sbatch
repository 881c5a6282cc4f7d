#!/bin/bash
# One worker for each array task. They leave when the study ends. See docs/clusters.md.
#
#   sbatch --array=1-32 --time=12:00:00 deploy/workers.sbatch my-study
#
#SBATCH --job-name=tune
#SBATCH --cpus-per-task=1
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu
: "${TUNE_STORAGE:?must name the database, since SQLite serves one machine only}"
# With exec, Slurm waits for the worker itself, which hands its run back on SIGTERM.
exec tune worker --study "${1:?must be the name of a study}"
