#!/bin/bash
#SBATCH -N 1
#SBATCH --gres=gpu:l40s:2
#SBATCH --time=3:30:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

if [ $# -lt 1 ]; then
    echo "usage: sbatch $0 SUBJECT [STEPS]" >&2
    exit 2
fi
SUBJECT=$1
STEPS=${2:-500}
module purge
module load gcc/11.3.0 cuda/12.1 cudnn/8.9
module load pytorch/2.3.0
module list 2>&1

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

export MODEL_NAME="stabilityai/stable-diffusion-xl-base-1.0"
export VAE="madebyollin/sdxl-vae-fp16-fix"

accelerate launch --config_file diffusion/two_gpus.yaml diffusion/train_dreambooth_lora_sdxl.py \
  --pretrained_model_name_or_path=$MODEL_NAME \
  --pretrained_vae_model_name_or_path=$VAE \
  --instance_data_dir="photos/$SUBJECT" \
  --instance_prompt="a photo of sks $SUBJECT, 50 steps away" \
  --resolution=1024 --train_batch_size=1 --sample_batch_size=4 \
  --gradient_accumulation_steps=4 --lr_warmup_steps=0 \
  --max_train_steps="$STEPS" --validation_epochs=25 \
  --output_dir="lora/$SUBJECT"

python diffusion/generate.py --lora "lora/$SUBJECT" --steps 30 --batch-size 8
