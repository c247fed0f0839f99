#!/bin/bash
#SBATCH --gres=gpu:1 --array=0-1
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
RUNS=("resnet50:bs256:e90:FP32" "vit_small:bs192:e45:FP16")
IFS=: read -r arch bs ep prec <<< "${RUNS[$SLURM_ARRAY_TASK_ID]}"
vit_small_extra="--precision ${prec,,}"
ref="${arch}_extra"
printf -v tag '%s-%03d' "$arch" "$SLURM_ARRAY_TASK_ID"
python train.py --arch "$arch" --batch-size "${bs#bs}" --epochs "${ep:1}" ${!ref} --tag "$tag"
