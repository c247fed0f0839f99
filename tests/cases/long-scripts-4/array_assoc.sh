#!/bin/bash
#SBATCH --job-name=scaling
#SBATCH --array=1-4
#SBATCH --gres=gpu:a100:1
#SBATCH --time=24:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

module --force purge
module load StdEnv/2023 gcc/12.3 python/3.11 cuda/12.2 arrow
source "$HOME/venvs/dl/bin/activate"

# compute nodes have no internet
export HF_HOME=/scratch/$USER/hf
export HF_DATASETS_OFFLINE=1 TRANSFORMERS_OFFLINE=1
export TOKENIZERS_PARALLELISM=false
export WANDB_MODE=offline

RUNS=(
  "70m 2000"
  "160m 4000"
  "410m 8000"
  "1b 16000"
)
declare -A MICRO=([70m]=64 [160m]=32 [410m]=16 [1b]=8)
read -r SIZE STEPS <<< "${RUNS[$SLURM_ARRAY_TASK_ID-1]}"
BS=${MICRO[$SIZE]}

python run_clm.py --model_name_or_path "EleutherAI/pythia-${SIZE}" --do_train \
    --dataset_name wikitext --dataset_config_name wikitext-103-raw-v1 --block_size 1024 \
    --per_device_train_batch_size "$BS" --gradient_accumulation_steps $((64 / BS)) \
    --max_steps "$STEPS" --warmup_steps $((STEPS / 100)) --bf16 --output_dir "out/$SIZE"
lm_eval --model hf --model_args "pretrained=out/$SIZE" --tasks lambada_openai --batch_size 64
