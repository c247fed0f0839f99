#!/bin/bash
#SBATCH --job-name=tooltips
#SBATCH --nodes=1
#SBATCH --gpus=2
#SBATCH --time=9:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL

# software stack
ml purge >/dev/null 2>&1
ml Python/3.11.3 CUDA/12.2.0
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
export PYTHONFAULTHANDLER=1

printf '%-10s %s\n' node "$(hostname -s)" job "$SLURM_JOB_ID" cards "${CUDA_VISIBLE_DEVICES:-?}"
if command -v nvidia-smi >/dev/null; then
    nvidia-smi -L
fi
which python

cd surgical
NAME=hrnet_w32_tools
OUT=work_dirs/$NAME

python tools/analysis_tools/get_flops.py configs/$NAME.py --batch-size 1

PORT=$((29000 + SLURM_JOB_ID % 500)) \
    bash tools/dist_train.sh configs/$NAME.py 2 \
    --work-dir $OUT \
    --cfg-options train_cfg.max_epochs=130 default_hooks.checkpoint.interval=10

# housekeeping
find . -maxdepth 1 -name 'core.*' -print
du -sh logs 2>/dev/null || true
echo "done: $(date)"
