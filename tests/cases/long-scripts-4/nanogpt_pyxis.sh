#!/bin/bash
#SBATCH --job-name=pretrain-350m
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gpus=4
#SBATCH --time=1-23:30
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

# fabric settings from the cluster wiki
export NCCL_DEBUG=WARN
export NCCL_SOCKET_IFNAME=^docker0,lo
export NCCL_IB_TIMEOUT=22
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n1)
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))

echo "=========================================="
echo "Job ${SLURM_JOB_ID} (${SLURM_JOB_NAME}) on $(hostname)"
echo "Started: $(date '+%F %T')"
echo "Visible GPUs: ${CUDA_VISIBLE_DEVICES:-none}"
echo "=========================================="
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader

IMAGE='nvcr.io#nvidia/pytorch:24.07-py3'
MOUNTS="/raid/tokens:/tokens:ro"
TOKENS_K=2
export SEQ=$((TOKENS_K * 1024))
export UPDATES=50000
SRUN_OPTS=(--container-image="$IMAGE" --container-mounts="$MOUNTS" --container-mount-home --container-workdir="$PWD" --export=ALL)

srun "${SRUN_OPTS[@]}" bash -lc '
    set -e
    pip install --no-index --find-links wheels tiktoken
    cd titanlite
    torchrun --nproc_per_node=4 train.py --config configs/350m.toml \
        --training.seq_len $SEQ --training.steps ${UPDATES}
'
status=$?
echo "Finished $(date) with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
