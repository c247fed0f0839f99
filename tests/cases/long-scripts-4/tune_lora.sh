#!/bin/bash
#SBATCH --job-name=tune
#SBATCH --ntasks=2
#SBATCH --nodes=1
#SBATCH --gpus-per-task=1
#SBATCH --time=10:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

module purge
module load Miniforge3/24.3.0 CUDA/12.1.1
source "$(conda info --base)/etc/profile.d/conda.sh"
conda activate torch23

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

W=/scratch/$USER/weights/llama31
if [ ! -e "$W/config.json" ]; then
    log "fetching weights"
    tune download meta-llama/Meta-Llama-3.1-8B-Instruct --output-dir "$W"
fi
OVERRIDES="batch_size=4 tokenizer.max_seq_len=3072"
OVERRIDES+=" checkpointer.checkpoint_dir=$W"
#OVERRIDES+=" epochs=5"

log "start"
tune run --nnodes 1 --nproc_per_node 2 lora_finetune_distributed --config torchtune/8B_lora.yaml $OVERRIDES
log "evaluate"
tune run eleuther_eval --config eleuther_evaluation batch_size=16 max_seq_length=4096
