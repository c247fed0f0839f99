#!/bin/bash
#SBATCH --job-name=cnx
#SBATCH --nodes=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=48
#SBATCH --time=5-00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

module purge
module load Miniforge3/24.3.0 CUDA/12.1.1
source "$(conda info --base)/etc/profile.d/conda.sh"
conda activate torch23

export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-4}
export PYTHONUNBUFFERED=1
export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True
ulimit -n 8192

# the shared file system hates small files
LOCAL=${TMPDIR:-/tmp}/$USER/$SLURM_JOB_ID
mkdir -p "$LOCAL"
for part in train val; do
    echo "unpacking $part"
    tar -xf "/datasets/archives/${part}.tar" -C "$LOCAL"
done
du -sh "$LOCAL"

mkdir -p logs
nvidia-smi --query-gpu=timestamp,utilization.gpu,memory.used --format=csv -l 60 > "logs/gpu-$SLURM_JOB_ID.csv" &
MONITOR=$!

pushd timm_runs > /dev/null
EXP=cnx_s_$SLURM_JOB_ID

# first try, diverged at epoch 40:
# torchrun --nproc_per_node=4 train.py --model convnext_base -b 256 --epochs 600 --amp

torchrun --standalone --nproc_per_node=4 /opt/pytorch-image-models/train.py \
    --config recipes/convnext.yaml --data-dir "$LOCAL" \
    --model convnext_small -b 160 --experiment "$EXP" --model-ema --model-ema-decay 0.9999

python /opt/pytorch-image-models/validate.py --data-dir "$LOCAL" --model convnext_small -b 1024 \
    --checkpoint "output/train/$EXP/model_best.pth.tar"
popd
kill $MONITOR
