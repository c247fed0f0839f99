#!/bin/bash
#SBATCH -N2 --gres=gpu:a100:8 --exclusive -t 1-12
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_PORT=$((10000 + SLURM_JOB_ID % 20000))
export NCCL_DEBUG=WARN NCCL_SOCKET_IFNAME=^lo,docker0
scontrol show hostnames | sed 's/$/ slots=8/' > hostfile
deepspeed --hostfile hostfile --master_addr $MASTER_ADDR fastchat/train/train_mem.py \
    --deepspeed ds/auto.json --model_name_or_path meta-llama/Llama-2-7b-hf \
    --bf16 True --tf32 True --num_train_epochs 3 --per_device_train_batch_size 2 --per_device_eval_batch_size 16 \
    --gradient_accumulation_steps 8 --evaluation_strategy "steps" --eval_steps 1500 --model_max_length 2048 --gradient_checkpointing True
