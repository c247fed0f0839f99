#!/bin/bash
#SBATCH --gpus-per-task=4 --ntasks=1
set -eo pipefail
ml load Python/3.11.3-GCCcore-12.3.0
source "$HOME/venvs/dl/bin/activate"
export HF_HOME=/scratch/$USER/hf WANDB_MODE=offline
python -c 'import torch; print(torch.__version__, torch.cuda.device_count())'
pip list 2>/dev/null | grep -i -E 'torch|transformers' || true
export MODEL_NAME="stabilityai/stable-diffusion-xl-base-1.0"
accelerate launch --config_file acc/multi.yaml train_dreambooth_lora_sdxl.py \
  --pretrained_model_name_or_path=$MODEL_NAME --pretrained_vae_model_name_or_path=madebyollin/sdxl-vae-fp16-fix \
  --instance_prompt="a photo of sks dog --epochs 3" --train_batch_size=1 --sample_batch_size 4 --gradient_accumulation_steps=4 \
  --max_train_steps=500 --validation_epochs=25 --variant=fp16
python generate.py --model out --num_inference_steps 50 --batch_size 8
