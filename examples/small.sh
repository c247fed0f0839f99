#!/bin/bash
#SBATCH --job-name=small
python -m slurm_predict.workloads --model resnet18 --input-size 32 --batch-size 24 --steps 120 "$@"
