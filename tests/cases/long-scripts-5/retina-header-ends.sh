#!/bin/bash -l
###############################################
# Diabetic retinopathy grading, five classes
# usage: sbatch --time=9:00:00 retina-header-ends.sh
###############################################
#SBATCH --job-name=dr_resnet50_bs64

#SBATCH --partition=med-gpu
##SBATCH --partition=med-debug
#SBATCH --nodes=1
#SBATCH --gres=gpu:a40:2
#!SBATCH --gres=gpu:a100:8
	#SBATCH --time=7:00:00
#Sbatch --time=8:00:00
#--SBATCH --array=1-5
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
COHORT=eyeclinic_2021
#SBATCH --time=36:00:00
#SBATCH --array=0-4
#SBATCH --partition=med-long
module purge
module load gcc/12.3 cuda/12.1
module load cudnn/8.9
export PYTHONUNBUFFERED=1
export TMPDIR=/tmp

printf '%-10s %s\n' node "$(hostname -s)" job "$SLURM_JOB_ID" cards "${CUDA_VISIBLE_DEVICES:-?}"
if command -v nvidia-smi >/dev/null; then
    nvidia-smi -L
fi
which python

torchrun --standalone --nproc_per_node=2 retina/train_grader.py \
  --cohort "$COHORT" --run-name dr_resnet50_bs64 \
  --arch=densenet201 --batch_size 28 --val_batch_size 112 --num_epochs 65 --freeze_epochs 4

# housekeeping
find . -maxdepth 1 -name 'core.*' -print
du -sh logs 2>/dev/null || true
echo "done: $(date)"
