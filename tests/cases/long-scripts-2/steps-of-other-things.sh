#!/bin/bash
#SBATCH --gres=gpu:1
set -eo pipefail
ml load Python/3.11.3-GCCcore-12.3.0
source "$HOME/venvs/dl/bin/activate"
export HF_HOME=/scratch/$USER/hf WANDB_MODE=offline
python -c 'import torch; print(torch.__version__, torch.cuda.device_count())'
pip list 2>/dev/null | grep -i -E 'torch|transformers' || true
python train.py --model_name gpt2 --train_batch_size 8 --test_batch_size 64 --epochs 2 --save_steps 100 --logging_steps 5 \
  --diffusion_steps 1000 --max_new_tokens 64 --eval_max_length 77 --fp16_opt_level O1 --lr_decay_steps 300 --save_dtype bf16 --start_epoch 0
