#!/bin/bash
#SBATCH --gres=gpu:4 -N1
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
NG=${SLURM_GPUS_ON_NODE:-1}
EPOCHS=$(python -c "import json;print(json.load(open('/project/plan.json'))['epochs'])")
torchrun --nproc_per_node $NG train.py --model resnet50 --batch-size $(expr 256 / $NG) --epochs $EPOCHS
