#!/bin/bash
#SBATCH -N1 --gres=gpu:8
deepspeed --master_port=29$((RANDOM % 900 + 100)) finetune.py --deepspeed recipes/auto.json --model_name_or_path EleutherAI/pythia-2.8b \
  --per_device_train_batch_size 6 --gradient_accumulation_steps 3 --num_train_epochs 3.0 --fp16
