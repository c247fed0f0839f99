#!/bin/bash
#SBATCH --job-name=bert-sv
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:4
#SBATCH --time=47:59:30
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

module load singularity/3.11
# fabric settings from the cluster wiki
export NCCL_DEBUG=WARN
export NCCL_SOCKET_IFNAME=^docker0,lo
export NCCL_IB_TIMEOUT=22
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n1)
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))

SIF=/proj/nlp/containers/megatron.sif
GBS=256
MBS=8

if [[ ! -f /proj/nlp/sv_text_sentence.idx ]]; then
  singularity exec $SIF python tools/preprocess_data.py --input sv.jsonl --workers 32 --split-sentences
fi

BERT_ARGS="
    --num-layers 24 \
    --hidden-size 1024 \
    --num-attention-heads 16 \
    --seq-length 512 \
    --micro-batch-size $MBS \
    --global-batch-size $GBS \
    --train-samples $((GBS * 200000)) \
    --lr-warmup-samples 256000 \
    --fp16"
LAUNCHER="python -m torch.distributed.run --nproc_per_node 4 --nnodes $SLURM_JOB_NUM_NODES --master_addr $MASTER_ADDR --master_port $MASTER_PORT"
CMD=$(echo started)
CMD="pretrain_bert.py --data-path /proj/nlp/sv_text_sentence"

export BERT_ARGS
srun --wait=60 singularity exec --nv -B /proj $SIF \
    bash -c "$LAUNCHER --node_rank \$SLURM_NODEID $CMD \$BERT_ARGS" 2>&1 | tee -a bert.log
