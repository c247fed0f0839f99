#!/bin/bash
#SBATCH --gres=gpu:1
run() {
  local fold=$1 seed=${2:-0}; shift 2
  python train.py --model efficientnet_b3 --fold "$fold" --seed "$seed" --batch-size 24 "$@" || return 1
  python predict.py --fold "$fold" --batch-size 96
}
for ((f=0; f<5; f++)); do
  [ $f -eq 2 ] && continue
  for s in $(seq 10 10 20); do run $f $s --epochs 15; done
done
