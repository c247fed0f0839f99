#!/bin/bash
#SBATCH --nodes=1
#SBATCH --gres=gpu:h100:4
#SBATCH --ntasks-per-node=1
set -eo pipefail
ml load Python/3.11.3-GCCcore-12.3.0
source "$HOME/venvs/dl/bin/activate"
export HF_HOME=/scratch/$USER/hf WANDB_MODE=offline
python -c 'import torch; print(torch.__version__, torch.cuda.device_count())'
pip list 2>/dev/null | grep -i -E 'torch|transformers' || true
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_PORT=$((10000 + SLURM_JOB_ID % 20000))
export NCCL_DEBUG=WARN NCCL_SOCKET_IFNAME=^lo,docker0
SIZE=small; GLOBAL=64; MICRO=8
while [[ $# -gt 0 ]]; do
  case "$1" in
    --size=*) SIZE="${1#*=}"; shift ;;
    --global) GLOBAL="$2"; shift 2 ;;
    *) echo "unknown $1"; exit 1 ;;
  esac
done
declare -A NAMES=([small]=gpt2 [medium]=gpt2-medium [large]=gpt2-large)
WORLD=$((SLURM_NNODES * 4))
let ACC=GLOBAL/MICRO/WORLD
srun --kill-on-bad-exit=1 torchrun --nnodes $SLURM_NNODES --nproc_per_node 4 --rdzv_backend c10d --rdzv_endpoint $MASTER_ADDR:$MASTER_PORT \
  run_clm.py --model_name_or_path ${NAMES[$SIZE]} --do_train --do_eval --block_size 1024 \
  --per_device_train_batch_size $MICRO --gradient_accumulation_steps $ACC --max_steps 20000 --bf16 --tf32 true --run_name llama-like
