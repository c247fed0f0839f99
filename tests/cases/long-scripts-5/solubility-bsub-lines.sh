#!/bin/bash
#BSUB -J logS_gin
#BSUB -q chem
#BSUB -W 330
#BSUB -o logs/logS.out
# #BSUB -W 1440
#SBATCH --gres=tmpdisk:40G,gpu:rtx6000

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

CSV=data/aqueous.csv
poetry run python solub/featurize.py --input $CSV --batch-size 5000 --model morgan --out cache/

NET=AttentiveFP
EXTRA="--patience-warmup 10 --message-steps 3"
time poetry run -- python solub/train_regressor.py \
    --model $NET --n_epochs 250 --batch_size 200 $EXTRA \
    --tag "gin-vs-${NET}-b32"

poetry run python solub/predict.py --model runs/latest.pt --batch_size 4096 > predictions.csv

# housekeeping
find . -maxdepth 1 -name 'core.*' -print
du -sh logs 2>/dev/null || true
echo "done: $(date)"
