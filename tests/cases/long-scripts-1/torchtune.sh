#!/bin/bash
#SBATCH --gres=gpu:h100:2
set -eo pipefail
ml load Python/3.11.3-GCCcore-12.3.0
source "$HOME/venvs/dl/bin/activate"
export HF_HOME=/scratch/$USER/hf WANDB_MODE=offline
python -c 'import torch; print(torch.__version__, torch.cuda.device_count())'
pip list 2>/dev/null | grep -i -E 'torch|transformers' || true
tune download meta-llama/Meta-Llama-3.1-8B-Instruct --output-dir /tmp/l3
tune run --nnodes 1 --nproc_per_node 2 lora_finetune_distributed --config tune/8B.yaml batch_size=4 epochs=2 tokenizer.max_seq_len=4096
tune run eleuther_eval --config eleuther_evaluation batch_size=16
