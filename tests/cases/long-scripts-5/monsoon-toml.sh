#!/bin/bash
#SBATCH --job-name=monsoon
#SBATCH --gres=gpu:h100:1
#SBATCH --time=2-8
#SBATCH --output logs/%x.%j.txt
#SBATCH --mail-type FAIL
# mail goes to the address in ~/.forward

# software stack
ml purge >/dev/null 2>&1
ml Python/3.11.3 CUDA/12.2.0
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
export PYTHONFAULTHANDLER=1

{
  date
  git rev-parse --short HEAD || echo "not a checkout"
  env | grep -E '^(SLURM|CUDA)' | sort
} > "provenance-$SLURM_JOB_ID.txt" 2>&1

ROOT=${SLURM_SUBMIT_DIR}/monsoon
REGION=south_asia
CONFIG="$ROOT/experiments/${REGION/_/-}.toml"

python $ROOT/compute_stats.py --years 1979-2015 --batch-size 365 --precision fp64

run() { echo "+ $*" >&2; "$@"; }
run env CUDA_DEVICE_ORDER=PCI_BUS_ID numactl --interleave=all \
    uv run --no-sync --extra cuda python "$ROOT/train.py" --config "$CONFIG" --epochs 160

status=$?
echo "finished with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
