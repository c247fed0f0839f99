#!/bin/bash
#SBATCH --nodes=4 --ntasks-per-node=1 --gres=gpu:8 -C a100 --time 100:00:00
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
TP=2; PP=4; MBS=2; GBS=512
config_json="./ds_config.$SLURM_JOBID.json"
cat <<EOT > $config_json
{"train_micro_batch_size_per_gpu": $MBS, "train_batch_size": $GBS, "fp16": {"enabled": true}, "steps_per_print": 2000}
EOT
GPT_ARGS=" \
    --num-layers 30 --hidden-size 4096 --seq-length 2048 --max-position-embeddings 4096 \
    --micro-batch-size $MBS --global-batch-size $GBS --train-iters 150_000 --lr-decay-iters 120000 --fp16 \
    "
export LAUNCHER="python -u -m torch.distributed.run --nproc_per_node 8 --nnodes $SLURM_NNODES --max_restarts 0 --tee 3"
export CMD="`pwd`/pretrain_gpt.py --tensor-model-parallel-size $TP --pipeline-model-parallel-size $PP $GPT_ARGS --deepspeed --deepspeed_config ${config_json}"
echo $CMD
clear; srun --jobid $SLURM_JOBID bash -c '$LAUNCHER --node_rank $SLURM_PROCID $CMD' 2>&1 | tee -a main_log.txt
