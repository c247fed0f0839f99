#!/bin/bash
#SBATCH --gres=gpu:2 --partition=gpu-long
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
cd mm
PORT=$(shuf -i 20000-30000 -n 1) bash tools/dist_train.sh configs/psp.py 2 --amp --work-dir work/psp_160k
bash tools/dist_test.sh configs/psp.py work/psp_160k/iter_80000.pth 2
