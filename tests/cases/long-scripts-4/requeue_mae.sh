#!/bin/bash
#SBATCH --job-name=mae
#SBATCH --partition=preempt
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-task=1
#SBATCH --time=3:55:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@300
#SBATCH --open-mode=append
module purge
module load Miniforge3/24.3.0 CUDA/12.1.1
source "$(conda info --base)/etc/profile.d/conda.sh"
conda activate torch23

# fabric settings from the cluster wiki
export NCCL_DEBUG=WARN
export NCCL_SOCKET_IFNAME=^docker0,lo
export NCCL_IB_TIMEOUT=22
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n1)
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))

OUT=/checkpoint/$USER/mae_large
on_timeout() {
    echo "caught USR1, requeueing (restart ${SLURM_RESTART_COUNT:-0})"
    kill -TERM "$child"
    wait "$child"
    scontrol requeue "$SLURM_JOB_ID"
}
trap on_timeout USR1

RESUME=()
LAST=$(ls -t "$OUT"/checkpoint-*.pth 2>/dev/null | head -1)
if [[ -n "$LAST" ]]; then
    RESUME=(--resume "$LAST")
fi

srun --unbuffered python main_pretrain.py "${RESUME[@]}" \
    --model mae_vit_large_patch16 --batch_size 64 --accum_iter 8 \
    --mask_ratio 0.75 --epochs 800 --warmup_epochs 40 --blr 1.5e-4 --output_dir "$OUT" &
child=$!
wait $child
