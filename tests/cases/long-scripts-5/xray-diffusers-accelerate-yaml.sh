#!/bin/bash
#SBATCH -J cxr-lora
#SBATCH -N 1 -G 4
#SBATCH -t 22:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL

# software stack
ml purge >/dev/null 2>&1
ml Python/3.11.3 CUDA/12.2.0
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
export PYTHONFAULTHANDLER=1

export MODEL_NAME="stabilityai/stable-diffusion-xl-base-1.0"
export VAE_NAME="madebyollin/sdxl-vae-fp16-fix"
echo "=============================="
echo "job $SLURM_JOB_ID on $(hostname)"
echo "started $(date +'%F %T')"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
echo "=============================="

accelerate env
accelerate launch --config_file cxr/four_cards.yaml --main_process_port 29533 \
  train_dreambooth_lora_sdxl.py \
  --pretrained_vae_model_name_or_path=$VAE_NAME \
  --pretrained_model_name_or_path=$MODEL_NAME \
  --instance_prompt="a chest film, --train_batch_size 9" \
  --sample_batch_size=16 --train_batch_size=2 \
  --gradient_accumulation_steps=7 --gradient_checkpointing \
  --validation_epochs=25 --lr_warmup_steps=300 \
  --max_train_steps=16500 --output_dir=out/cxr

python cxr/generate.py --model out/cxr --steps 50 --batch-size 8

status=$?
echo "finished with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
