#!/bin/bash
#SBATCH --job-name=maths-tutor
#SBATCH --nodes=1
#SBATCH --gres=gpu:h100:2
#SBATCH --time=7:00:00
#SBATCH -o logs/%j.log
#SBATCH --open-mode=append
#SBATCH --mail-type=NONE

module purge
module load gcc/12.3 cuda/12.1
module load cudnn/8.9
export PYTHONUNBUFFERED=1
export TMPDIR=/tmp

{
  date
  git rev-parse --short HEAD || echo "not a checkout"
  env | grep -E '^(SLURM|CUDA)' | sort
} > "provenance-$SLURM_JOB_ID.txt" 2>&1

WEIGHTS=/scratch/weights/qwen7b
[ -d $WEIGHTS ] || tune download Qwen/Qwen2.5-7B-Instruct --output-dir $WEIGHTS

RECIPE=lora_finetune_distributed
tune run --nnodes 1 --nproc_per_node 2 $RECIPE \
    --config tutor/lora_7b.yaml \
    batch_size=5 \
    tokenizer.max_seq_len=3072 \
    checkpointer.checkpoint_dir=$WEIGHTS \
    lr_scheduler.num_warmup_steps=60

tune run generate --config generation max_new_tokens=400 dtype=fp32

# housekeeping
find . -maxdepth 1 -name 'core.*' -print
du -sh logs 2>/dev/null || true
echo "done: $(date)"
