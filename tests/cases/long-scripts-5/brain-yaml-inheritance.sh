#!/bin/bash
#SBATCH --job-name=glioma_unet
#SBATCH -G a100:1
#SBATCH --time=60:00:00
#SBATCH --output logs/%x.%j.txt
#SBATCH --mail-type FAIL
# mail goes to the address in ~/.forward

module purge
module load gcc/12.3 cuda/12.1
module load cudnn/8.9
export PYTHONUNBUFFERED=1
export TMPDIR=/tmp

{
  date
  git rev-parse --short HEAD || echo "not a checkout"
  env | grep -E '^(SLURM|CUDA)' | sort
} > "provenance-$SLURM_JOB_ID.txt" 2>&1

VARIANTS=(baseline transformer ablation)
PICK=${VARIANTS[-2]}
printf -v CFG 'brain/configs/%s.yaml' "$PICK"

python brain/preprocess_mri.py --config brain/configs/base.yaml --workers 16

CMD="python brain/train.py"
CMD="$CMD --config $CFG"
echo "running: $CMD"
eval "$CMD" && python brain/infer.py --config $CFG --batch_size 1

# housekeeping
find . -maxdepth 1 -name 'core.*' -print
du -sh logs 2>/dev/null || true
echo "done: $(date)"
