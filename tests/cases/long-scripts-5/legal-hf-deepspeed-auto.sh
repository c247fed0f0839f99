#!/bin/bash
#SBATCH --job-name=statutes-llama
#SBATCH --nodes=1
#SBATCH --gpus-per-node=a100:8
#SBATCH --time=30:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL

# software stack
ml purge >/dev/null 2>&1
ml Python/3.11.3 CUDA/12.2.0
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
export PYTHONFAULTHANDLER=1

{
  date
  git rev-parse --short HEAD || echo "not a checkout"
  env | grep -E '^(SLURM|CUDA)' | sort
} > "provenance-$SLURM_JOB_ID.txt" 2>&1

BASE=EleutherAI/pythia-2.8b
python legal/prepare_corpus.py --tokenizer_name gpt2 --batch_size 2000 --max_length 8192

deepspeed --include localhost:0,1,2,3,4,5,6,7 --master_port $((RANDOM % 999 + 30000)) run_clm.py \
  --deepspeed legal/zero3.json \
  --model_name_or_path $BASE --do_train --do_eval \
  --block_size 1536 \
  --per_device_train_batch_size=3 --per_device_eval_batch_size=12 \
  --gradient_accumulation_steps=12 --eval_accumulation_steps 50 \
  --num_train_epochs 2 --max_steps -1 --logging_steps 10 \
  --bf16 --tf32 True --output_dir out/statutes

lm_eval --model hf --model_args pretrained=out/statutes,dtype=float16 --batch_size 64 --tasks hellaswag

# housekeeping
find . -maxdepth 1 -name 'core.*' -print
du -sh logs 2>/dev/null || true
echo "done: $(date)"
