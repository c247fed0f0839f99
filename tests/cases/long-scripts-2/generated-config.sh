#!/bin/bash
#SBATCH --gres=gpu:1
set -eo pipefail
ml load Python/3.11.3-GCCcore-12.3.0
source "$HOME/venvs/dl/bin/activate"
export HF_HOME=/scratch/$USER/hf WANDB_MODE=offline
python -c 'import torch; print(torch.__version__, torch.cuda.device_count())'
pip list 2>/dev/null | grep -i -E 'torch|transformers' || true
python make_config.py --trial $SLURM_JOB_ID --out cf/run.yaml
python cf/train.py --config cf/run.yaml
