#!/bin/bash
#SBATCH --nodes=1 --ntasks-per-node=2 --gres=gpu:2
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
cd hy
srun python src/train.py experiment=big trainer=ddp logger=csv data.batch_size=48 tags="[bs64,r18]"
