#!/bin/bash
#SBATCH --gres=gpu:1
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
while read -r lr bs; do
  [[ -z $lr || $lr == \#* ]] && continue
  python train.py --model resnet18 --lr $lr --batch-size $bs --epochs 10 < /dev/null
done <<EOF
# lr batch
0.1 128
0.05 64

0.01 32
EOF
