#!/bin/bash
#SBATCH --job-name=suomi-13b
#SBATCH --nodes=8
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=1-23:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL

module purge
module load gcc/12.3 cuda/12.1
module load cudnn/8.9
export PYTHONUNBUFFERED=1
export TMPDIR=/tmp

hosts=( $(scontrol show hostnames $SLURM_JOB_NODELIST) )
export MASTER_ADDR=${hosts[0]}
export MASTER_PORT=29617
export NCCL_IB_TIMEOUT=22
export TORCH_NCCL_ASYNC_ERROR_HANDLING=1

TP=4; PP=2
MBS=2
GBS=$((96 * SLURM_NNODES))
CTX=$((2 ** 12))
MODEL_ARGS=(--num-layers 40 --hidden-size 5120 --num-attention-heads 40
            --seq-length $CTX --max-position-embeddings 8192)
TRAINING_ARGS=(
    --micro-batch-size $MBS
    --global-batch-size $GBS
    --train-samples 19_200_000
    --lr-decay-samples 17_000_000 --lr-warmup-samples 192_000
    --bf16 --accumulate-allreduce-grads-in-fp32
)
PARALLEL="--tensor-model-parallel-size $TP --pipeline-model-parallel-size $PP --sequence-parallel"
python tools/preprocess_data.py --input suomi.jsonl --workers 64 --output-prefix suomi
srun apptainer exec --nv --bind /scratch megatron.sif \
    torchrun --nproc_per_node 8 --nnodes $SLURM_NNODES --rdzv_endpoint $MASTER_ADDR:$MASTER_PORT --rdzv_backend c10d \
    pretrain_gpt.py "${MODEL_ARGS[@]}" ${TRAINING_ARGS[@]} $PARALLEL \
    --eval-iters 40 --eval-interval 1000 --save-interval 2500

rc=$?
if [ $rc -ne 0 ]; then
    echo "FAILED ($rc), see the log" >&2
fi
exit $rc
