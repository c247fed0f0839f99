#!/bin/bash
#SBATCH --job-name=opt-ds
#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --time=30:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

module --force purge
module load StdEnv/2023 gcc/12.3 python/3.11 cuda/12.2 arrow
source "$HOME/venvs/dl/bin/activate"

# fabric settings from the cluster wiki
export NCCL_DEBUG=WARN
export NCCL_SOCKET_IFNAME=^docker0,lo
export NCCL_IB_TIMEOUT=22
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n1)
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))

HOSTFILE=hostfile.$SLURM_JOB_ID
for h in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
    echo "$h slots=4"
done > "$HOSTFILE"

GLOBAL=192
MICRO=4
ZERO=2
DS_CONFIG=ds_config_z${ZERO}.json
cat <<EOT > $DS_CONFIG
{
  "train_batch_size": $GLOBAL,
  "train_micro_batch_size_per_gpu": $MICRO,
  "steps_per_print": 100,
  "zero_optimization": { "stage": $ZERO },
  "scheduler": { "type": "WarmupLR", "params": { "warmup_num_steps": 500 } },
  "fp16": { "enabled": true, "initial_scale_power": 12 }
}
EOT

deepspeed --hostfile "$HOSTFILE" --num_nodes 2 --num_gpus 4 --master_addr "$MASTER_ADDR" \
    finetune_opt.py --model_name_or_path facebook/opt-1.3b --max_seq_len 1024 --num_train_epochs 2 \
    --deepspeed --deepspeed_config $DS_CONFIG
rm -f "$HOSTFILE"
