#!/bin/bash
#SBATCH --job-name=controlnet
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:4
#SBATCH --time=1-16:00:00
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

# compute nodes have no internet
export HF_HOME=/scratch/$USER/hf
export HF_DATASETS_OFFLINE=1 TRANSFORMERS_OFFLINE=1
export TOKENIZERS_PARALLELISM=false
export WANDB_MODE=offline

PER_NODE=4
cmd="srun accelerate launch --multi_gpu --num_machines $SLURM_NNODES"
cmd+=" --num_processes $((SLURM_NNODES * PER_NODE)) --rdzv_backend c10d"
cmd+=" --mixed_precision bf16"
cmd+=" train_controlnet.py --pretrained_model_name_or_path runwayml/stable-diffusion-v1-5"
cmd+=" --dataset_name maps-to-aerial --resolution 512"
cmd+=" --train_batch_size 8 --gradient_accumulation_steps 3"
# cmd+=" --max_train_steps 100"   # smoke test
cmd+=" --num_train_epochs 15 --validation_steps 500"
cmd+=" --validation_prompt 'a harbour from above' --output_dir out/cn"
echo "Running: $cmd"
eval "$cmd"
status=$?
echo "Finished $(date) with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
