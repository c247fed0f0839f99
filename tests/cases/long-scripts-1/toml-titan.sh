#!/bin/bash
#SBATCH --nodes=2 --ntasks=2 --gpus-per-task=4
set -eo pipefail
ml load Python/3.11.3-GCCcore-12.3.0
source "$HOME/venvs/dl/bin/activate"
export HF_HOME=/scratch/$USER/hf WANDB_MODE=offline
python -c 'import torch; print(torch.__version__, torch.cuda.device_count())'
pip list 2>/dev/null | grep -i -E 'torch|transformers' || true
nodes=( $( scontrol show hostnames $SLURM_JOB_NODELIST ) )
head_node_ip=$(srun --nodes=1 --ntasks=1 -w "${nodes[0]}" hostname --ip-address)
CONFIG_FILE=${CONFIG_FILE:-"./tt/llama.toml"}
dcgmi profile --pause
srun torchrun --nnodes 2 --nproc_per_node 4 --rdzv_endpoint "$head_node_ip:29500" ./train.py --job.config_file ${CONFIG_FILE} --training.steps 3000
