#!/bin/bash
#SBATCH --gpus-per-node=4
ACCELERATE_LOG_LEVEL=info accelerate launch --config_file recipes/zero3.yaml --num_processes=4 \
   scripts/run_sft.py recipes/sft.yaml --per_device_train_batch_size=3
