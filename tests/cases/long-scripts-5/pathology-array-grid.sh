#!/bin/bash
#SBATCH --job-name=tiles_grid
#SBATCH --array=0-11%3
#SBATCH --gpus=1
#SBATCH --time=0-7:30
#SBATCH -o logs/%j.log
#SBATCH --open-mode=append
#SBATCH --mail-type=NONE

module load python/3.10 cuda/11.8 2>/dev/null
export WANDB_MODE=offline
export HF_HUB_OFFLINE=1 TOKENIZERS_PARALLELISM=false
export PYTHONPATH="$PWD:${PYTHONPATH:-}"
umask 027

encoders=(resnet34 regnet_y_8gf swin_t vit_l_16)
stains=(none macenko reinhard)
declare -A fits=( [resnet34]=320 [regnet_y_8gf]=144 [swin_t]=96 [vit_l_16]=24 )

id=${SLURM_ARRAY_TASK_ID}
enc=${encoders[id / ${#stains[@]}]}
stain=${stains[$((id % 3))]}

case $enc in
    resnet*|regnet*) n=40 ;;
    swin_?)          n=24 ;;
    *)               n=12 ;;
esac
{
  date
  git rev-parse --short HEAD || echo "not a checkout"
  env | grep -E '^(SLURM|CUDA)' | sort
} > "provenance-$SLURM_JOB_ID.txt" 2>&1

srun python wsi/train_tiles.py --backbone "$enc" --stain "$stain" \
     --batch_size "${fits[$enc]}" --epochs "$n" --out "runs/${enc}_${stain}"

# housekeeping
find . -maxdepth 1 -name 'core.*' -print
du -sh logs 2>/dev/null || true
echo "done: $(date)"
