#!/bin/bash
#SBATCH -C a100
#SBATCH --gres=gpu:2
python generate.py --model llama-7b --batch_size 8 --max_new_tokens 200
