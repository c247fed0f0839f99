#!/bin/bash -x
#SBATCH --nodes=6
#SBATCH --gres=gpu:4
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --wait-all-nodes=1
#SBATCH --time=24:00:00
#SBATCH --output logs/%x.%j.txt
#SBATCH --mail-type FAIL
# mail goes to the address in ~/.forward

module load python/3.10 cuda/11.8 2>/dev/null
export WANDB_MODE=offline
export HF_HUB_OFFLINE=1 TOKENIZERS_PARALLELISM=false
export PYTHONPATH="$PWD:${PYTHONPATH:-}"
umask 027

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n1)
MASTER_PORT=$((20000 + SLURM_JOB_ID % 9000))
export MASTER_ADDR MASTER_PORT
export NCCL_DEBUG=WARN
export NCCL_SOCKET_IFNAME=^lo,docker0

TOWER=ViT-L-14
RES=336
srun --cpu_bind=v --accel-bind=gn python -u -m open_clip_train.main \
    --train-data '/data/herbarium/{00000..01999}.tar' \
    --train-num-samples 18000000 --dataset-type webdataset \
    --name "ViT-B-32-b256-restart" \
    --model "${TOWER}-${RES}" --pretrained openai \
    --warmup 1500 --batch-size=112 --accum-freq 4 \
    --epochs=28 --epochs-cooldown 3 \
    --precision amp_bfloat16 --grad-checkpointing \
    --local-loss --gather-with-grad --zeroshot-frequency 2

rc=$?
if [ $rc -ne 0 ]; then
    echo "FAILED ($rc), see the log" >&2
fi
exit $rc
