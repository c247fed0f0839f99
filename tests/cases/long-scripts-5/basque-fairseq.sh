#!/bin/bash
#SBATCH -J berteus
#SBATCH -N 1
#SBATCH --gres=gpu:a100:4
#SBATCH -t 5-0
#SBATCH -o logs/%j.log
#SBATCH --open-mode=append
#SBATCH --mail-type=NONE

module load python/3.10 cuda/11.8 2>/dev/null
export WANDB_MODE=offline
export HF_HUB_OFFLINE=1 TOKENIZERS_PARALLELISM=false
export PYTHONPATH="$PWD:${PYTHONPATH:-}"
umask 027

TOTAL_UPDATES=125000    # total number of updates
WARMUP_UPDATES=8000
TOKENS_PER_SAMPLE=448
MAX_SENTENCES=14
UPDATE_FREQ=9
BIN=data-bin/euskara

if [ ! -d $BIN ]; then
    fairseq-preprocess --only-source --trainpref raw/train.bpe --destdir $BIN --workers 30
fi
fairseq-train $BIN --task masked_lm --criterion masked_lm -a roberta_base \
    --sample-break-mode complete --tokens-per-sample $TOKENS_PER_SAMPLE \
    --warmup-updates $WARMUP_UPDATES --total-num-update 150000 \
    --max-sentences $MAX_SENTENCES --batch-size-valid 56 --required-batch-size-multiple 2 \
    --update-freq $UPDATE_FREQ --max-update $TOTAL_UPDATES --bf16 --keep-last-epochs 3

fairseq-validate $BIN --task masked_lm --path checkpoints/checkpoint_best.pt --batch-size 64 --fp16

status=$?
echo "finished with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
