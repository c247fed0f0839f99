#!/bin/bash
#SBATCH -J birds
#SBATCH --gres=gpu:1
#SBATCH -t 7:45:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

module load Miniconda3 FFmpeg
# compute nodes have no internet
export HF_HOME=/scratch/$USER/hf
export HF_DATASETS_OFFLINE=1 TRANSFORMERS_OFFLINE=1
export TOKENIZERS_PARALLELISM=false
export WANDB_MODE=offline

DATA=/local/$SLURM_JOB_ID/data
if [ ! -d "$DATA" ]; then
    mkdir -p "$DATA"
    time rsync -a --exclude '*.tmp' /project/lab/data/ "$DATA/"
fi
echo "$(find "$DATA" -type f | wc -l) files staged"

log() { printf '[%s] %s\n' "$(date +%T)" "$*"; }
die() {
    log "FATAL: $*" >&2
    exit 1
}

RUN="conda run --no-capture-output -p /project/envs/audio"
cd birdsong
log "resampling"
find "$DATA" -name '*.flac' -print0 | xargs -0 -n 50 -P 8 ./resample.sh 16000
log "training"
$RUN python -m chirp.train --data "$DATA" -e 45 --grad-accum 3 || die "training failed"
log "scoring"
$RUN python -m chirp.predict --batch-size 64 --out predictions.csv
