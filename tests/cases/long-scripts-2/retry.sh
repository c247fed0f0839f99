#!/bin/bash
#SBATCH --gres=gpu:2
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
for attempt in 1 2 3; do
  torchrun --nproc-per-node 2 train.py --model vit_l_16 --batch-size 32 --epochs 100 && break
  echo "attempt $attempt failed"; sleep 60
done
