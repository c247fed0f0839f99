#!/bin/bash
#SBATCH --job-name=reasoning-sft
#SBATCH --nodes=1
#SBATCH --gpus-per-node=h200:4
#SBATCH --time=06:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

set -e
module load cuda/12.4
# compute nodes have no internet
export HF_HOME=/scratch/$USER/hf
export HF_DATASETS_OFFLINE=1 TRANSFORMERS_OFFLINE=1
export TOKENIZERS_PARALLELISM=false
export WANDB_MODE=offline

export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-4}
export PYTHONUNBUFFERED=1
export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True
ulimit -n 8192

echo "=========================================="
echo "Job ${SLURM_JOB_ID} (${SLURM_JOB_NAME}) on $(hostname)"
echo "Started: $(date '+%F %T')"
echo "Visible GPUs: ${CUDA_VISIBLE_DEVICES:-none}"
echo "=========================================="
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader

RECIPE_DIR=reasoning/recipes
RECIPE=qwen_sft.yaml
OUT="out/${RECIPE%.yaml}"
uv run --no-sync python reasoning/filter_dataset.py --max_length 16000 --batch_size 2000

ACCELERATE_LOG_LEVEL=info uv run --no-sync accelerate launch --num_processes=4 \
    reasoning/sft.py --config "$RECIPE_DIR/$RECIPE" \
    --gradient_accumulation_steps=12 --max_steps=900 --output_dir="$OUT"

sbatch --dependency=afterok:$SLURM_JOB_ID --gres=gpu:1 -t 30 \
    --wrap "python reasoning/benchmark.py --model $OUT --batch_size 32"
