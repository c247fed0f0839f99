#!/bin/bash
#SBATCH --job-name=bandgap
#SBATCH --time=12:00:00
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=2
#SBATCH --gpus-per-task=v100:2
#SBATCH --cpus-per-task=10
#SBATCH --output logs/%x.%j.txt
#SBATCH --mail-type FAIL
# mail goes to the address in ~/.forward
# the reservation has no ceiling
#SBATCH --time=0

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

echo "=============================="
echo "job $SLURM_JOB_ID on $(hostname)"
echo "started $(date +'%F %T')"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
echo "=============================="

TOTAL=576
let "WORLD = SLURM_JOB_NUM_NODES * SLURM_NTASKS_PER_NODE * 2"
(( EACH = TOTAL / WORLD ))
EPOCHS=$(( WORLD > 8 ? 360 : 240 ))
echo "global batch $TOTAL over $WORLD cards"

horovodrun -np $WORLD --hostfile hosts.txt --fusion-threshold-mb 32 \
    python xtal/train_bandgap.py --model CGCNN --batch-size $EACH --epochs $EPOCHS

# housekeeping
find . -maxdepth 1 -name 'core.*' -print
du -sh logs 2>/dev/null || true
echo "done: $(date)"
