#!/bin/bash
#SBATCH --job-name=camtraps
#SBATCH --gres=gpu:1
#SBATCH --time=8:00:00
#SBATCH --cpus-per-task=12
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL

# software stack
ml purge >/dev/null 2>&1
ml Python/3.11.3 CUDA/12.2.0
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
export PYTHONFAULTHANDLER=1

{
  date
  git rev-parse --short HEAD || echo "not a checkout"
  env | grep -E '^(SLURM|CUDA)' | sort
} > "provenance-$SLURM_JOB_ID.txt" 2>&1

SEASON=2024-dry
ARCHIVE=/archive/camtraps/$SEASON.tar
if [ -f "$ARCHIVE" ]; then
    tar -tf "$ARCHIVE" | wc -l
fi
python wildlife/convert_labels.py --season $SEASON --batch 500

# last season: yolo train model=yolov8s.pt batch=64 epochs=50
stdbuf -oL python wildlife/detect_animals.py

# housekeeping
find . -maxdepth 1 -name 'core.*' -print
du -sh logs 2>/dev/null || true
echo "done: $(date)"
