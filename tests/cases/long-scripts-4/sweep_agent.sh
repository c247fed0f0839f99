#!/bin/bash
#SBATCH --job-name=vit_b16_bs128_ep50
#SBATCH --comment="resnet50 --epochs 50 sweep"
#SBATCH --gres=gpu:a100_1g.10gb:1
#SBATCH --array=1-8,15,16%5
#SBATCH --time=8:30:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

module purge
module load Miniforge3/24.3.0 CUDA/12.1.1
source "$(conda info --base)/etc/profile.d/conda.sh"
conda activate torch23

echo "=========================================="
echo "Job ${SLURM_JOB_ID} (${SLURM_JOB_NAME}) on $(hostname)"
echo "Started: $(date '+%F %T')"
echo "Visible GPUs: ${CUDA_VISIBLE_DEVICES:-none}"
echo "=========================================="
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader

DATA=/local/$SLURM_JOB_ID/data
if [ ! -d "$DATA" ]; then
    mkdir -p "$DATA"
    time rsync -a --exclude '*.tmp' /project/lab/data/ "$DATA/"
fi
echo "$(find "$DATA" -type f | wc -l) files staged"

# best so far: python train.py --model vit_b_16 --batch-size 128 --epochs 50
export WANDB_DIR=/scratch/$USER/wandb
export DATA
cat <<NOTE
To repeat one trial by hand:
  python train.py --model resnet50 --batch-size 64 --epochs 10
NOTE
sleep $((RANDOM % 30))
wandb agent --count 4 ecolab/moths/q7x2k9ab
