#!/bin/bash
#SBATCH -J protbert
#SBATCH -G 4 -N 1
#SBATCH -t 4-0
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

module load miniconda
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

. "${SLURM_SUBMIT_DIR}/fairseq_lm/hparams.sh"
TOTAL_UPDATES=$((TOTAL_UPDATES / 2))    # half schedule for the ablation

conda run -n fairseq --no-capture-output fairseq-train --fp16 "$DATA" \
    --task masked_lm --criterion masked_lm \
    --arch roberta_${SIZE} --sample-break-mode complete --tokens-per-sample $TOKENS_PER_SAMPLE \
    --lr-scheduler polynomial_decay --lr $PEAK_LR --warmup-updates $WARMUP_UPDATES \
    --total-num-update $TOTAL_UPDATES \
    --batch-size $MAX_SENTENCES --batch-size-valid 64 --update-freq $UPDATE_FREQ \
    --max-update $TOTAL_UPDATES --log-format simple --log-interval 50
status=$?
echo "Finished $(date) with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
