#!/bin/bash
#SBATCH --gres=gpu:1 -J train_bert
set -eo pipefail
ml load Python/3.11.3-GCCcore-12.3.0
source "$HOME/venvs/dl/bin/activate"
export HF_HOME=/scratch/$USER/hf WANDB_MODE=offline
python -c 'import torch; print(torch.__version__, torch.cuda.device_count())'
pip list 2>/dev/null | grep -i -E 'torch|transformers' || true
python run_glue.py --model_name_or_path out/bert --do_eval --do_predict --per_device_eval_batch_size 64 --per_device_train_batch_size 8 --num_train_epochs 3
