#!/bin/bash
#SBATCH -J squad -p a100
#SBATCH --gpus-per-node=a100:2
#SBATCH -t 7:30:00
#SBATCH --mail-type=END,FAIL
set -euo pipefail
module purge; module load cuda/12.1 anaconda3
eval "$(conda shell.bash hook)"
conda activate nlp
cd "$SLURM_SUBMIT_DIR"
usage() { echo "usage: $0 [-m model] [-b batch] [-e epochs]" >&2; exit 1; }
model=bert-base-cased; bs=32; ep=3; verbose=0
while getopts ":m:b:e:vh" opt; do
  case ${opt} in
    m ) model=$OPTARG ;;
    b ) bs=$OPTARG ;;
    e ) ep=$OPTARG ;;
    v ) verbose=1 ;;
    h | \? ) usage ;;
  esac
done
shift $((OPTIND - 1))
(( verbose )) && set -x
torchrun --standalone --nproc_per_node=2 run_qa.py --model_name_or_path "$model" --do_train --do_eval \
  --per_device_eval_batch_size 64 --per_device_train_batch_size "$bs" --num_train_epochs "$ep" \
  --gradient_accumulation_steps $(( 24 / bs )) --bf16 --output_dir "out/${model##*/}-$SLURM_JOB_ID" "$@"
