#!/bin/bash
#SBATCH --job-name=mammo
#SBATCH --gres=gpu:1
#SBATCH --time=13:30:00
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

cd "$SLURM_SUBMIT_DIR/mammo" || exit 1

set -a
source settings/highres.env
set +a

# only for the log line below: not exported
MAMMO_EPOCHS=500
echo "nominal schedule: $MAMMO_EPOCHS epochs"

( MAMMO_BATCH=2; echo "debug batch would be $MAMMO_BATCH" )

MAMMO_VIEW=cc bash bin/launch.sh screening --seed 3

rc=$?
if [ $rc -ne 0 ]; then
    echo "FAILED ($rc), see the log" >&2
fi
exit $rc
