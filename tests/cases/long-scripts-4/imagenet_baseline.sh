#!/bin/bash -l
#SBATCH -J r50_bs256_old_name
#SBATCH -p gpu-long
#SBATCH --gres=gpu:a40:1   # the v100s are always full
#SBATCH -c 12 --mem=64G
#SBATCH -t 2-12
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

# the shared file system hates small files
LOCAL=${TMPDIR:-/tmp}/$USER/$SLURM_JOB_ID
mkdir -p "$LOCAL"
for part in train val; do
    echo "unpacking $part"
    tar -xf "/datasets/archives/${part}.tar" -C "$LOCAL"
done
du -sh "$LOCAL"

cd "$SLURM_SUBMIT_DIR/imcls"
DEPTH=101
ARCH=resnet$DEPTH
BS=$((384 / 4))
OUT=runs/${ARCH}_$(date +%m%d)
#python train.py -a resnet50 -b 256 --epochs 90 $LOCAL
python -u train.py -a $ARCH -b $BS --lr 0.0375 \
       --out "$OUT" --data "$LOCAL"
python test.py --arch $ARCH --batch-size 500 --weights "$OUT/best.pt"
status=$?
echo "Finished $(date) with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
