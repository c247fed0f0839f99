#!/bin/bash
#SBATCH --job-name=roofs_160k
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --time=26:00:00
#SBATCH -o logs/%j.log
#SBATCH --open-mode=append
#SBATCH --mail-type=NONE

module load python/3.10 cuda/11.8 2>/dev/null
export WANDB_MODE=offline
export HF_HUB_OFFLINE=1 TOKENIZERS_PARALLELISM=false
export PYTHONPATH="$PWD:${PYTHONPATH:-}"
umask 027

hosts=( $(scontrol show hostnames $SLURM_JOB_NODELIST) )
export MASTER_ADDR=${hosts[0]}
export MASTER_PORT=29617
export NCCL_IB_TIMEOUT=22
export TORCH_NCCL_ASYNC_ERROR_HANDLING=1

CONFIG=aerial/configs/upernet_8xb2-160k_roofs.py
WORK_DIR=work_dirs/$(basename $CONFIG .py)
SRUN_ARGS=${ROOFS_SRUN_ARGS:-""}

PYTHONPATH="$(dirname $0)/..":$PYTHONPATH \
srun --kill-on-bad-exit=1 ${SRUN_ARGS} \
    python -u tools/train.py ${CONFIG} --work-dir=${WORK_DIR} --launcher="slurm" \
    --cfg-options val_dataloader.batch_size=6 randomness.seed=12 \
                  train_dataloader.batch_size=3

srun python -u tools/test.py ${CONFIG} ${WORK_DIR}/best.pth --launcher slurm \
    --cfg-options test_dataloader.batch_size=10

rc=$?
if [ $rc -ne 0 ]; then
    echo "FAILED ($rc), see the log" >&2
fi
exit $rc
