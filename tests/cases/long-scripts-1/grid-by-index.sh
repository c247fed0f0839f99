#!/bin/bash
#SBATCH --array=0-11%4 --gres=gpu:1 -t 6:00:00
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
models=(resnet50 resnet101 densenet121)
batches=(32 64)
lrs=(0.1 0.01)
i=$SLURM_ARRAY_TASK_ID
b=${batches[$((i % ${#batches[@]}))]}
lr=${lrs[$(( (i / 2) % 2 ))]}
m=${models[i / 4]}
out=runs/${m}_bs${b}_lr${lr/./p}
[ -d "$out" ] || mkdir -p "$out"
srun python -u train.py --arch=$m --batch_size=$b --lr=$lr --n_epochs=40 --out $out
