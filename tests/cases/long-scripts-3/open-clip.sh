#!/bin/bash
#SBATCH --nodes=2 --gres=gpu:4 --ntasks-per-node=4
srun --cpu_bind=v --accel-bind=gn python -u -m open_clip_train.main --save-frequency 1 --train-data="/d/{00000..41455}.tar" \
  --warmup 2000 --batch-size=320 --epochs=32 --accum-freq 2 --model ViT-B-32 --name "RN50-ablation" --precision amp_bf16
