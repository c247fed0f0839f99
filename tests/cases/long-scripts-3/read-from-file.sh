#!/bin/bash
#SBATCH --gres=gpu:1
while IFS=, read -r lr bs; do
  [[ -z $lr || $lr =~ ^# ]] && continue
  python train.py --model mobilenet_v3 --lr $lr --batch-size $bs --epochs 5 < /dev/null
done < recipes/grid.csv
