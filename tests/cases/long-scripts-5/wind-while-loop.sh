#!/bin/bash
#SBATCH -p energy -G 1
#SBATCH -t 9:00:00
#SBATCH -o logs/%j.log
#SBATCH --open-mode=append
#SBATCH --mail-type=NONE

module load python/3.10 cuda/11.8 2>/dev/null
export WANDB_MODE=offline
export HF_HUB_OFFLINE=1 TOKENIZERS_PARALLELISM=false
export PYTHONPATH="$PWD:${PYTHONPATH:-}"
umask 027

printf '%-10s %s\n' node "$(hostname -s)" job "$SLURM_JOB_ID" cards "${CUDA_VISIBLE_DEVICES:-?}"
if command -v nvidia-smi >/dev/null; then
    nvidia-smi -L
fi
which python

model_name=PatchTST
h=24
while [ $h -le 192 ]
do
  for rep in {1..2}
  do
    python -u windfarm/train_forecast.py \
      --model_id turbine_${h}_$rep \
      --model $model_name \
      --pred_len $h \
      --batch_size 256 \
      --train_epochs 18 > "wind_${h}_$rep.log"
  done
  h=$((h * 2))
done
for f in 24 48 96 192; do python windfarm/plot_errors.py --horizon $f; done

# housekeeping
find . -maxdepth 1 -name 'core.*' -print
du -sh logs 2>/dev/null || true
echo "done: $(date)"
