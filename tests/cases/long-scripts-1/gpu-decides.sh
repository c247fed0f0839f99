#!/bin/bash
#SBATCH --gres=gpu:1 --constraint="a100|v100"
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
GPU=$(nvidia-smi --query-gpu=name --format=csv,noheader | head -1)
BS=128; PREC=fp16
if [[ "$GPU" == *A100* ]]; then BS=256; PREC=bf16; fi
python train.py --model resnet50 --batch-size $BS --epochs 90 --precision $PREC
