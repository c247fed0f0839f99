#!/bin/bash
#SBATCH --gres=gpu:1
OUT=/scratch/$USER/swin
if [ -f $OUT/last.pth ]; then
  python main.py --model swin_b --batch_size 36 --epochs 200 --resume $OUT/last.pth
else
  python main.py --model swin_b --batch_size 36 --epochs 200
fi
