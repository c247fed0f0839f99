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
WORLD_SIZE=2 torchrun --nproc_per_node=2 al/finetune.py --base_model 'huggyllama/llama-7b' --batch_size 128 --micro_batch_size 4 --cutoff_len=512
