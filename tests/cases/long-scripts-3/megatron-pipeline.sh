#!/bin/bash
#SBATCH --nodes=4 --gpus-per-node=8 --ntasks-per-node=1
read -r -d '' GPT_ARGS <<EOM
 --num-layers 24 --hidden-size 2048 --seq-length 2048 --max-position-embeddings 4096
 --micro-batch-size 2 --global-batch-size 512 --train-iters 50000 --lr-decay-iters 32000 --eval-iters 10 --bf16
EOM
PAR=(--tensor-model-parallel-size 2 --pipeline-model-parallel-size 2 --context-parallel-size 2)
export LAUNCHER="torchrun --nproc_per_node 8 --nnodes $SLURM_JOB_NUM_NODES"
export CMD="pretrain_gpt.py $(echo $GPT_ARGS) ${PAR[*]}"
srun --container-image=nemo.sqsh --container-mounts=/data:/data bash -c "$LAUNCHER --node_rank \$SLURM_PROCID $CMD"
