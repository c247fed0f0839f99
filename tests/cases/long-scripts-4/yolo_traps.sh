#!/bin/bash
#SBATCH --job-name=camtraps
#SBATCH --array=0-3
#SBATCH --nodes=1
#SBATCH --gres=gpu:4
#SBATCH --time=16:00:00
#SBATCH -o logs/%A_%a.out
module --force purge
module load StdEnv/2023 gcc/12.3 python/3.11 cuda/12.2 arrow
source "$HOME/venvs/dl/bin/activate"

DATA=/local/$SLURM_JOB_ID/data
if [ ! -d "$DATA" ]; then
    mkdir -p "$DATA"
    time rsync -a --exclude '*.tmp' /project/lab/data/ "$DATA/"
fi
echo "$(find "$DATA" -type f | wc -l) files staged"

case $SLURM_ARRAY_TASK_ID in
    0) size=n; batch=256 ;;
    1) size=s; batch=128 ;;
    2|3)
        size=l
        batch=64
        ;;
    *) echo "bad index"; exit 1 ;;
esac
name=traps_${size}_$SLURM_ARRAY_JOB_ID
yolo settings wandb=False datasets_dir="$DATA"
yolo task=detect mode=train model=yolo11${size}.pt data=traps.yaml \
     epochs=250 close_mosaic=15 warmup_epochs=3 batch=$batch imgsz=1280 device=0,1,2,3 name=$name
yolo detect val model=runs/detect/$name/weights/best.pt batch=8 split=test
yolo export model=runs/detect/$name/weights/best.pt format=onnx half=True
