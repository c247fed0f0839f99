#!/bin/bash
#SBATCH --job-name=parcels
#SBATCH --gres=gpu:1
#SBATCH --time=10:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL

# software stack
ml purge >/dev/null 2>&1
ml Python/3.11.3 CUDA/12.2.0
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
export PYTHONFAULTHANDLER=1

printf '%-10s %s\n' node "$(hostname -s)" job "$SLURM_JOB_ID" cards "${CUDA_VISIBLE_DEVICES:-?}"
if command -v nvidia-smi >/dev/null; then
    nvidia-smi -L
fi
which python

if false; then
    python crops/train_parcels.py --model fcn_resnet50 --batch-size 64 --epochs 10
fi
: '
python crops/train_parcels.py --model lraspp --batch-size 128 --epochs 400
'
python crops/train_parcels.py \
    --model deeplabv3_resnet101 \
    `# --batch-size 44 ran out of memory` \
    --batch-size 22 \
    --bands B2,B3,B4,B8 \
#   --bands all \
    --epochs 180 \
    --seed 4

rc=$?
if [ $rc -ne 0 ]; then
    echo "FAILED ($rc), see the log" >&2
fi
exit $rc
