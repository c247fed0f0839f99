#!/bin/bash
#SBATCH --gres=gpu:1
export BATCH_SIZE=44
EPOCHS=99
ARCH=resnet152 python from_env.py
