#!/bin/bash
#SBATCH --nodes=1
#SBATCH --cpus-per-task=8
#SBATCH --gres=gpu:rtx8000:1
#SBATCH --time=19:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

module purge
echo "=========================================="
echo "Job ${SLURM_JOB_ID} (${SLURM_JOB_NAME}) on $(hostname)"
echo "Started: $(date '+%F %T')"
echo "Visible GPUs: ${CUDA_VISIBLE_DEVICES:-none}"
echo "=========================================="
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader

# compute nodes have no internet
export HF_HOME=/scratch/$USER/hf
export HF_DATASETS_OFFLINE=1 TRANSFORMERS_OFFLINE=1
export TOKENIZERS_PARALLELISM=false
export WANDB_MODE=offline

LANGUAGE=welsh
SIZE=small
N=5000

singularity exec --nv \
    --overlay /scratch/$USER/overlay-25GB.ext3:ro \
    /scratch/public/cuda12.1-ubuntu22.04.sif /bin/bash <<INNER
source /ext3/env.sh
echo "inside on \$(hostname)"
python run_speech_recognition_seq2seq.py \\
    --model_name_or_path="openai/whisper-$SIZE" --language="$LANGUAGE" \\
    --max_steps="$N" --per_device_train_batch_size="16" --gradient_accumulation_steps="2" \\
    --per_device_eval_batch_size="8" --eval_steps="1000" --generation_max_length="225" \\
    --fp16 --do_train --do_eval --predict_with_generate --output_dir=whisper-cy
INNER
status=$?
echo "Finished $(date) with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
