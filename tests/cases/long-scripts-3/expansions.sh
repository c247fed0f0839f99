#!/bin/bash
#SBATCH --gres=gpu:1
cfg=${1:?need a name}
stem=$(basename "$cfg" .cfg)
IFS=_ read -r net bs ep <<< "$stem"
net=${net,,}; net=${net//-/_}
bs=$((10#${bs#bs}))
: "${PREC:=fp16}"
python train.py --model $net --batch-size $bs --epochs ${ep:2} --precision $PREC ${DEBUG:+--epochs 1}
