#!/bin/bash
#SBATCH --partition=gpu
#SBATCH --nodes=1 --ntasks=8
#SBATCH --gres=gpu:8
#SBATCH --time=11:00:00
#SBATCH --partition=dgx
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

module purge
module load gcc/11.3.0 cuda/12.1 cudnn/8.9
module load pytorch/2.3.0
module list 2>&1

module load openmpi/4.1.5 horovod
# the shared file system hates small files
LOCAL=${TMPDIR:-/tmp}/$USER/$SLURM_JOB_ID
mkdir -p "$LOCAL"
for part in train val; do
    echo "unpacking $part"
    tar -xf "/datasets/archives/${part}.tar" -C "$LOCAL"
done
du -sh "$LOCAL"

export HOROVOD_FUSION_THRESHOLD=$((64 * 1024 * 1024))
horovodrun -np $SLURM_NTASKS -H localhost:8 --timeline-filename tl.json --cycle-time-ms 5 \
    python hvd/imagenet_hvd.py --train-dir "$LOCAL/train" \
    --model=resnet152 --val-batch-size 200 --fp16-allreduce --batch-size 64
status=$?
echo "Finished $(date) with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
