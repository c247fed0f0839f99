#!/bin/bash
#SBATCH --job-name=retriever
#SBATCH --time=10:00:00
#SBATCH --partition=cpu --nodes=1 --ntasks=1 --cpus-per-task=32
#SBATCH hetjob
#SBATCH --partition=gpu --nodes=1 --ntasks=1 --gres=gpu:a100:1
module purge
module load gcc/11.3.0 cuda/12.1 cudnn/8.9
module load pytorch/2.3.0
module list 2>&1

# compute nodes have no internet
export HF_HOME=/scratch/$USER/hf
export HF_DATASETS_OFFLINE=1 TRANSFORMERS_OFFLINE=1
export TOKENIZERS_PARALLELISM=false
export WANDB_MODE=offline

log() { printf '[%s] %s\n' "$(date +%T)" "$*"; }
die() {
    log "FATAL: $*" >&2
    exit 1
}

INDEX_HOST=$(scontrol show hostnames "$SLURM_JOB_NODELIST_HET_GROUP_0")
log "starting the index on $INDEX_HOST"
srun --het-group=0 python retriever/serve_index.py --port 8711 --batch-size 4096 &
SERVER=$!
sleep 120

srun --het-group=1 python retriever/train_biencoder.py --config retriever/nq.json \
    --index "$INDEX_HOST:8711" --batch_size 14
kill $SERVER
log "finished"
