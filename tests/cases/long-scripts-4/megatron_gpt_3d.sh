#!/bin/bash
#SBATCH -A llm-group -p batch
#SBATCH -N 4 --ntasks-per-node=8
#SBATCH --gres=gpu:h100:8
#SBATCH --exclusive
#SBATCH -t 3-00:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

export CUDA_DEVICE_MAX_CONNECTIONS=1
# fabric settings from the cluster wiki
export NCCL_DEBUG=WARN
export NCCL_SOCKET_IFNAME=^docker0,lo
export NCCL_IB_TIMEOUT=22
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n1)
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))

TP=4; PP=2
SEQ=4096
CKPT=/lustre/$USER/ckpt/gpt-tp${TP}-pp${PP}

MODEL_ARGS=(
    --num-layers 40 --hidden-size 5120 --num-attention-heads 40
    --seq-length $SEQ --max-position-embeddings 8192
    --swiglu --use-flash-attn
)
TRAIN_ARGS=(
    --micro-batch-size 2
    --global-batch-size 512
    # --rampup-batch-size 32 32 2000000
    --train-iters 75000
    --lr-decay-iters 70000 --lr-warmup-iters 1000
    --bf16
)
PARALLEL_ARGS=(--tensor-model-parallel-size $TP --pipeline-model-parallel-size $PP --sequence-parallel)
IO_ARGS=(--save "$CKPT" --save-interval 2500 --eval-iters 50 --eval-interval 1000 --data-path /data/pile_text_document)

srun -l --container-image /lustre/images/pytorch-24.05.sqsh \
     --container-mounts "/lustre:/lustre,/data:/data" --no-container-mount-home \
     python -u /opt/Megatron-LM/pretrain_gpt.py \
     "${MODEL_ARGS[@]}" "${TRAIN_ARGS[@]}" "${PARALLEL_ARGS[@]}" "${IO_ARGS[@]}"
status=$?
echo "Finished $(date) with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
