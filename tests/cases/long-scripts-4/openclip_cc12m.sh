#!/bin/bash -x
#SBATCH --nodes=4
#SBATCH --gres=gpu:4
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=12
#SBATCH --wait-all-nodes=1
#SBATCH --partition=booster
#SBATCH --time=24:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

module load anaconda3/2023.09
eval "$(conda shell.bash hook)"
conda activate research || { echo "no conda env" >&2; exit 1; }

# fabric settings from the cluster wiki
export NCCL_DEBUG=WARN
export NCCL_SOCKET_IFNAME=^docker0,lo
export NCCL_IB_TIMEOUT=22
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n1)
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))

export PYTHONPATH="$PYTHONPATH:$HOME/open_clip/src"
SHARDS='/p/data/cc12m/{00000..01242}.tar'

srun --cpu_bind=v --accel-bind=gn python -u -m open_clip_train.main \
    --save-frequency 1 --zeroshot-frequency 2 \
    --train-data="$SHARDS" --train-num-samples 10968539 --dataset-type webdataset \
    --warmup 2000 \
    --batch-size=320 --accum-freq 2 \
    --epochs=32 --workers=8 \
    --model ViT-B-16 \
    --name "RN50-rerun-$SLURM_JOB_ID" \
    --precision amp_bf16 --local-loss --gather-with-grad
status=$?
echo "Finished $(date) with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
