#!/bin/bash
#SBATCH --job-name=t5-small-test
#SBATCH --gres=gpu:a100:1
#SBATCH --qos=normal
#SBATCH --time=23:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

module purge
module load Miniforge3/24.3.0 CUDA/12.1.1
source "$(conda info --base)/etc/profile.d/conda.sh"
conda activate torch23

# compute nodes have no internet
export HF_HOME=/scratch/$USER/hf
export HF_DATASETS_OFFLINE=1 TRANSFORMERS_OFFLINE=1
export TOKENIZERS_PARALLELISM=false
export WANDB_MODE=offline

echo "commit: $(git rev-parse --short HEAD 2>/dev/null || echo unknown)"
git status --short | head -20
which python
python --version
python -c 'import torch; print(torch.__version__, torch.cuda.device_count())'

DEBUG=false
LONG_RUN=1
extra=""
if [ "$DEBUG" = true ]; then
    extra="--max-steps 20 --batch-size 2"
elif (( LONG_RUN )); then
    extra="--max-steps 15000"
fi
( cd summarise && python finetune.py --output-dir "out/$SLURM_JOB_ID" $extra )
status=$?
echo "Finished $(date) with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
