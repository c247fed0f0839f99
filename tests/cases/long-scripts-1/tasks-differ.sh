#!/bin/bash
#SBATCH -a 1-3 -G 1
set -eo pipefail
ml load Python/3.11.3-GCCcore-12.3.0
source "$HOME/venvs/dl/bin/activate"
export HF_HOME=/scratch/$USER/hf WANDB_MODE=offline
python -c 'import torch; print(torch.__version__, torch.cuda.device_count())'
pip list 2>/dev/null | grep -i -E 'torch|transformers' || true
case $SLURM_ARRAY_TASK_ID in
  1) M=bert-base-cased;;
  2) M=roberta-base;;
  3) M=microsoft/deberta-v3-base;;
esac
python run_glue.py --model_name_or_path $M --task_name mnli --do_train --max_seq_length 128 --per_device_train_batch_size 32 --num_train_epochs 3.0 --output_dir out/${M##*/}
