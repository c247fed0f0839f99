#!/bin/bash
#SBATCH --job-name=squad-hpo
#SBATCH --array=1-17:2
#SBATCH --gres=gpu:1
#SBATCH --time=04:30:00
#SBATCH -o hpo/%a.out
module load anaconda3/2023.09
eval "$(conda shell.bash hook)"
conda activate research || { echo "no conda env" >&2; exit 1; }

# compute nodes have no internet
export HF_HOME=/scratch/$USER/hf
export HF_DATASETS_OFFLINE=1 TRANSFORMERS_OFFLINE=1
export TOKENIZERS_PARALLELISM=false
export WANDB_MODE=offline

echo "=========================================="
echo "Job ${SLURM_JOB_ID} (${SLURM_JOB_NAME}) on $(hostname)"
echo "Started: $(date '+%F %T')"
echo "Visible GPUs: ${CUDA_VISIBLE_DEVICES:-none}"
echo "=========================================="
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader

TRIAL=$(python hpo/ask.py --study squad --trial "$SLURM_ARRAY_TASK_ID")
LR=$(echo "$TRIAL" | jq -r .lr)
BS=$(echo "$TRIAL" | jq -r .batch_size)
EP=$(jq -r .epochs <<< "$TRIAL")

python run_qa.py \
  --model_name_or_path bert-large-cased --dataset_name squad --do_train --do_eval \
  --per_device_train_batch_size "${BS:-12}" --learning_rate "$LR" --num_train_epochs "$EP" \
  --max_seq_length 384 --doc_stride 128 --max_answer_length 30 --fp16 \
  --output_dir "hpo/trial$SLURM_ARRAY_TASK_ID"
python hpo/tell.py --study squad "hpo/trial$SLURM_ARRAY_TASK_ID/eval_results.json"
