#!/bin/bash
#SBATCH --job-name=radar-nowcast
#SBATCH --time=11:00:00
#SBATCH --partition=accel --nodes=2 --ntasks-per-node=3 --gres=gpu:a100:3
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH hetjob
#SBATCH --partition=cpu --nodes=1 --ntasks=1 --cpus-per-task=32
#SBATCH --time=11:00:00

module load python/3.10 cuda/11.8 2>/dev/null
export WANDB_MODE=offline
export HF_HUB_OFFLINE=1 TOKENIZERS_PARALLELISM=false
export PYTHONPATH="$PWD:${PYTHONPATH:-}"
umask 027

echo "=============================="
echo "job $SLURM_JOB_ID on $(hostname)"
echo "started $(date +'%F %T')"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
echo "=============================="

# component 1 decodes the radar composites, component 0 learns
srun --het-group=1 python radar/serve_tiles.py --batch-size 512 --workers 30 &
feeder=$!
sleep 1

srun --het-group=0 --label python radar/train_nowcast.py \
     --model ConvLSTM \
     --per-gpu-batch-size 12 \
     --input-steps 6 --forecast-steps 18 \
     --epochs 55
wait $feeder

# housekeeping
find . -maxdepth 1 -name 'core.*' -print
du -sh logs 2>/dev/null || true
echo "done: $(date)"
