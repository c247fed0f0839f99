#!/bin/bash
#SBATCH --job-name=sft
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=a100:4
#SBATCH --time=18:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

set -eo pipefail
module --force purge
module load StdEnv/2023 gcc/12.3 python/3.11 cuda/12.2 arrow
source "$HOME/venvs/dl/bin/activate"

# fabric settings from the cluster wiki
export NCCL_DEBUG=WARN
export NCCL_SOCKET_IFNAME=^docker0,lo
export NCCL_IB_TIMEOUT=22
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n1)
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))

# compute nodes have no internet
export HF_HOME=/scratch/$USER/hf
export HF_DATASETS_OFFLINE=1 TRANSFORMERS_OFFLINE=1
export TOKENIZERS_PARALLELISM=false
export WANDB_MODE=offline

GPUS_PER_NODE=4
WORLD=$((SLURM_NNODES * GPUS_PER_NODE))
TOTAL_BATCH=128
MICRO=2
ACC=$(( TOTAL_BATCH / MICRO / WORLD ))
BASE_MODEL=meta-llama/Llama-2-7b-hf
# BASE_MODEL=meta-llama/Llama-2-13b-hf
echo "Training ${BASE_MODEL##*/} on $WORLD GPUs, $ACC accumulation steps"

srun --label torchrun --nnodes="$SLURM_NNODES" --nproc_per_node=$GPUS_PER_NODE \
    --rdzv_id="$SLURM_JOB_ID" --rdzv_backend=c10d --rdzv_endpoint="$MASTER_ADDR:$MASTER_PORT" \
    sft/run_clm.py --do_train --do_eval \
    --deepspeed sft/zero3.json \
    --model_name_or_path "$BASE_MODEL" \
    --train_file data/mix.json --block_size 2048 \
    --per_device_train_batch_size $MICRO --per_device_eval_batch_size 8 \
    --gradient_accumulation_steps $ACC --eval_accumulation_steps 2 \
    --num_train_epochs 3 --logging_steps 10 --save_steps 2000 \
    --bf16 True --gradient_checkpointing \
    --output_dir "/scratch/$USER/sft/$SLURM_JOB_ID" --run_name mistral-comparison
echo done
