#!/bin/bash
#SBATCH --array=0-11%4
#SBATCH --gres=gpu:1
models=(resnet18 resnet101); batches=(64 128 256); seeds=(0 1)
i=$SLURM_ARRAY_TASK_ID
seed=${seeds[i % ${#seeds[@]}]}
let "i /= ${#seeds[@]}"
bs=${batches[$((i % ${#batches[@]}))]}
((i /= ${#batches[@]}))
python train.py --model "${models[i]}" --batch_size=$bs --seed $seed --epochs 30 --wandb_name "vgg16-baseline-e100"
