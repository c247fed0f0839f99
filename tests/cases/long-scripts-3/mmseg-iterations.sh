#!/bin/bash
#SBATCH --gres=gpu:2
bash tools/dist_train.sh recipes/upernet.py 2 --work-dir work/160k
