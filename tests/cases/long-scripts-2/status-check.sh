#!/bin/bash
#SBATCH --gres=gpu:1
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
python train.py --model resnet18 --batch-size 256 --epochs 5 2>&1 | tee log
rc=${PIPESTATUS[0]}
if [ $rc -ne 0 ]; then echo "failed with $rc"; exit $rc; fi
python plot_training_curves.py --log log
python tools/export_trained_model.py --model resnet18 --batch-size 1
