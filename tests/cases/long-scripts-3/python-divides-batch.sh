#!/bin/bash
#SBATCH --gres=gpu:4
torchrun --nproc_per_node=4 divides.py --batch-size 256
