#!/bin/bash
#SBATCH --partition=students
#SBATCH --gres=gpu:1
##SBATCH --gres=gpu:2
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

source ~/.bashrc
#SBATCH --time=48:00:00
conda activate depth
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

DATA=/local/$SLURM_JOB_ID/data
if [ ! -d "$DATA" ]; then
    mkdir -p "$DATA"
    time rsync -a --exclude '*.tmp' /project/lab/data/ "$DATA/"
fi
echo "$(find "$DATA" -type f | wc -l) files staged"

cd monodepth
python train.py --model_name thesis_final_v3 --data_path "$DATA" \
  --num_epochs 150 \
  --scheduler_step_size 15 \
#  --batch_size 6 \
#  --arch resnet101
echo "done, see tmp/thesis_final_v3"
