#!/bin/bash
#SBATCH --job-name=plankton
#SBATCH --nodes=1
#SBATCH --gres=gpu:rtx3090:3
#SBATCH --time=2-06:00
#SBATCH -o logs/%j.log
#SBATCH --open-mode=append
#SBATCH --mail-type=NONE

module load python/3.10 cuda/11.8 2>/dev/null
export WANDB_MODE=offline
export HF_HUB_OFFLINE=1 TOKENIZERS_PARALLELISM=false
export PYTHONPATH="$PWD:${PYTHONPATH:-}"
umask 027

echo "=============================="
echo "job $SLURM_JOB_ID on $(hostname)"
echo "started $(date +'%F %T')"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
echo "=============================="

DATA=/scratch/plankton/2023
CARDS=3
AUG="--aa rand-m7-mstd0.5 --mixup 0.2 --mixup-off-epoch 190 --reprob 0.25"

torchrun --nproc-per-node=$CARDS --master-port=29871 train.py --data-dir $DATA \
    -c plankton/recipe.yaml -b88 --validation-batch-size 352 $AUG \
    --sched cosine --patience-epochs 15 --amp --channels-last \
    --experiment resnet50d_followup --output runs

python validate.py --data-dir $DATA --model maxvit_tiny_tf_224 -b 1024 \
    --amp --amp-dtype bfloat16 --checkpoint runs/resnet50d_followup/model_best.pth.tar

status=$?
echo "finished with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
