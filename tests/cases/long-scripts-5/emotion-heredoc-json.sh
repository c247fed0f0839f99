#!/bin/bash
#SBATCH --gres=gpu:v100:1
#SBATCH --time=5:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL

module purge
module load gcc/12.3 cuda/12.1
module load cudnn/8.9
export PYTHONUNBUFFERED=1
export TMPDIR=/tmp

BASE=xlm-roberta-large
B=20
CFG=emotion/args.json
tee "$CFG" >/dev/null <<JSON
{
  "model_name_or_path": "$BASE",
  "run_name": "bert-base-cased-rerun",
  "output_dir": "out/emotion-$SLURM_JOB_ID",
  "do_train": true,
  "max_seq_length": 192,
  "per_device_eval_batch_size": $((B * 4)),
  "per_device_train_batch_size": $B,
  "gradient_accumulation_steps": 2,
  "num_train_epochs": 9,
  "bf16": false,
  "fp16": true
}
JSON
B=4
uv run --frozen --with accelerate --python 3.11 python run_glue.py "$CFG"

rc=$?
if [ $rc -ne 0 ]; then
    echo "FAILED ($rc), see the log" >&2
fi
exit $rc
