#!/bin/sh
#SBATCH --job-name=leaves
#SBATCH --gpus-per-node=t4:1
#SBATCH --time=08:00:30
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu


# Leaf segmentation. Ask Marta before changing the split!
module purge
module load gcc/11.3.0 cuda/12.1 cudnn/8.9
module load pytorch/2.3.0
module list 2>&1

echo "=========================================="
echo "Job ${SLURM_JOB_ID} (${SLURM_JOB_NAME}) on $(hostname)"
echo "Started: $(date '+%F %T')"
echo "Visible GPUs: ${CUDA_VISIBLE_DEVICES:-none}"
echo "=========================================="
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader

echo "commit: $(git rev-parse --short HEAD 2>/dev/null || echo unknown)"
git status --short | head -20
which python
python --version
python -c 'import torch; print(torch.__version__, torch.cuda.device_count())'

export YOLO_CONFIG_DIR=$HOME/.config/yolo
cd leaves
python3 convert_labels.py --src annotations --dst labels
python3 fit_leaves.py > fit.log 2>&1
tail -n 20 fit.log
zip -r "results_$SLURM_JOB_ID.zip" runs/segment
