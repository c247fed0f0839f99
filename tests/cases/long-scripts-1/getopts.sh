#!/bin/bash
#SBATCH --gpus-per-node=2 -p gpu
set -eo pipefail
ml load Python/3.11.3-GCCcore-12.3.0
source "$HOME/venvs/dl/bin/activate"
export HF_HOME=/scratch/$USER/hf WANDB_MODE=offline
python -c 'import torch; print(torch.__version__, torch.cuda.device_count())'
pip list 2>/dev/null | grep -i -E 'torch|transformers' || true
usage() { echo "usage: $0 [-m model] [-b batch] [-e epochs]" >&2; exit 2; }
model=resnet18 batch=32 epochs=50 amp=
while getopts ":m:b:e:ah" opt; do
  case $opt in
    m) model=$OPTARG ;;
    b) batch=$OPTARG ;;
    e) epochs=$OPTARG ;;
    a) amp=1 ;;
    h|*) usage ;;
  esac
done
shift $((OPTIND-1))
torchrun --standalone --nproc_per_node=gpu train.py --model "$model" --batch-size "$batch" --epochs "$epochs" ${amp:+--amp} "$@"
