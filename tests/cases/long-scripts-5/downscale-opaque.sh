#!/bin/bash
#SBATCH --job-name=swinir_bs32_ep200_bf16
#SBATCH --comment="model=swinir batch_size=32 epochs=200"
#SBATCH --partition=earth
#SBATCH --nodes=2
#SBATCH --gpus=8
#SBATCH --time=1755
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

# the agent asks the server for each run's settings; the best one so far was
#   python train.py --model swinir --batch-size 32 --epochs 200
export WANDB_RUN_GROUP=swinir-bs32
export WANDB_NOTES="--epochs 200 --batch-size 32"
SWEEP=$(cat "$HOME/.current-downscaling-sweep")

srun --ntasks=8 --gpus-per-task=1 \
     wandb agent --count 3 "earthlab/downscaling/$SWEEP"

rc=$?
if [ $rc -ne 0 ]; then
    echo "FAILED ($rc), see the log" >&2
fi
exit $rc
