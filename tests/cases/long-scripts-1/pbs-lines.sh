#!/bin/bash
#PBS -q gpuq
#PBS -l walltime=05:30:00
#PBS -N inception
#SBATCH --gres=gpu:1
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
cmd="python train.py"
cmd+=" --model inception_v3"
cmd="$cmd --batch-size=50 --num-epochs=25 --note 'was --epochs 5'"
echo "$cmd"; eval "$cmd"
