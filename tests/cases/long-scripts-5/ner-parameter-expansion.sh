#!/bin/bash
#SBATCH --job-name=clinical-ner
#SBATCH --gpus=a100:1
#SBATCH --time=6:00:00
#SBATCH -o logs/%j.log
#SBATCH --open-mode=append
#SBATCH --mail-type=NONE

set -e
spec=${1:?give a spec such as configs/bert-base.bs32.len128.conf}
spec=${spec##*/}
spec=${spec%.conf}
name=${spec%%.*}
rest=${spec#*.bs}
bs=${rest%.*}
len=${spec##*len}
EPOCHS_base=12 EPOCHS_large=7
key=EPOCHS_${name##*-}
: "${NER_EFFECTIVE:=60}"
unset NER_HALF
module load python/3.10 cuda/11.8 2>/dev/null
export WANDB_MODE=offline
export HF_HUB_OFFLINE=1 TOKENIZERS_PARALLELISM=false
export PYTHONPATH="$PWD:${PYTHONPATH:-}"
umask 027

python run_ner.py --model_name_or_path "microsoft/${name,,}" --do_train --do_eval \
    --per_device_train_batch_size "$bs" --per_device_eval_batch_size $((bs * 8)) \
    --gradient_accumulation_steps $((NER_EFFECTIVE / bs)) --max_seq_length "$len" \
    --num_train_epochs "${!key}" ${NER_HALF:+--fp16} --bf16 \
    --run_name "roberta-large-baseline-vs-$name" --output_dir "out/$spec"

rc=$?
if [ $rc -ne 0 ]; then
    echo "FAILED ($rc), see the log" >&2
fi
exit $rc
