#!/bin/bash
#SBATCH --partition=ml
#SBATCH --gres=gpu:2
#SBATCH --nodes=1
#SBATCH --time=12:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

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

# Priya keeps the group's current hyperparameters here
source /gpfs/groups/cogsci/babylm/current_settings.sh

python -m torch.distributed.launch --nproc_per_node 2 --use_env run_clm.py \
    --model_name_or_path gpt2 --do_train --train_file babylm_100M.txt \
    --per_device_train_batch_size ${BABY_BATCH:-32} \
    --max_steps $BABY_STEPS \
    --block_size 512 --bf16 --output_dir out/baby
status=$?
echo "Finished $(date) with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
