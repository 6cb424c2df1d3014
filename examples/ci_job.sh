#!/bin/sh
# A sim-only job for your own CI. Usage: ci_job.sh BENCH_FILE
# `eval` exits with 1 below --min-success, which fails the job. Keep runs/ci as the job's artefact.
set -eu

servo-rl train track --bench "$1" --seed 0 --max-time 60 --out runs/ci
servo-rl eval runs/ci --bench "$1" --randomise --min-success 0.95 --json > runs/ci/eval.json
servo-rl report runs/ci
