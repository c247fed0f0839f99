#!/bin/bash
#SBATCH --gres=gpu:1
python ab/main.py --nouse_fp16
