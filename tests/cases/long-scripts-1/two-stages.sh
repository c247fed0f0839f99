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
ROOT="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"
torchrun --nproc_per_node 2 main_pretrain.py --arch resnet50 --batch-size 256 --epochs 200 && \
torchrun --nproc_per_node 2 main_finetune.py --arch resnet50 --batch-size 64 --epochs 30 || { echo failed | mail -s job $USER; exit 1; }
