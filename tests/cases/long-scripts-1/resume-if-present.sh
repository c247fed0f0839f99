#!/bin/bash
#SBATCH --gres=gpu:4 --signal=B:TERM@300 --open-mode=append
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
OUT=/scratch/$USER/deit
ARGS="--model vit_base_patch16_224 --batch-size 128 --epochs 300 --output_dir $OUT"
if [ -f "$OUT/checkpoint.pth" ]; then
  torchrun --nproc_per_node=4 main.py $ARGS --resume "$OUT/checkpoint.pth"
else
  torchrun --nproc_per_node=4 main.py $ARGS
fi
