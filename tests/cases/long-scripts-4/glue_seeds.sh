#!/usr/bin/env bash
#SBATCH --job-name glue
#SBATCH --partition gpu
#SBATCH --gpus 1
#SBATCH --time 900
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

module load anaconda3/2023.09
eval "$(conda shell.bash hook)"
conda activate research || { echo "no conda env" >&2; exit 1; }

# compute nodes have no internet
export HF_HOME=/scratch/$USER/hf
export HF_DATASETS_OFFLINE=1 TRANSFORMERS_OFFLINE=1
export TOKENIZERS_PARALLELISM=false
export WANDB_MODE=offline

log() { printf '[%s] %s\n' "$(date +%T)" "$*"; }
die() {
    log "FATAL: $*" >&2
    exit 1
}

MODEL="microsoft/deberta-v3-base"
TASKS=(rte mrpc cola)   # sst2 mnli take too long

finetune() {
    local task=$1 seed=$2
    local bs=${3:-16}
    log "task=$task seed=$seed"
    python glue/run_glue.py --model_name_or_path $MODEL --task_name "$task" \
        --do_train --do_eval --max_seq_length 192 --fp16 \
        --per_device_train_batch_size "$bs" --learning_rate 2e-5 \
        --num_train_epochs 6 --seed "$seed" --output_dir "out/$task/$seed"
}

for t in "${TASKS[@]}"; do
    for s in {41..44}; do
        finetune "$t" "$s" || log "failed: $t $s"
    done
done

python glue/run_glue.py --model_name_or_path out/rte/41 --task_name rte --do_predict \
    --max_seq_length 512 --per_device_eval_batch_size 128 --output_dir out/submission
python glue/collect_results.py out > results.tsv
