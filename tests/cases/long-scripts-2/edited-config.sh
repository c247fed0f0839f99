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
sed -e "s/batch_size:.*/batch_size: $(cat bs.txt)/" -e "s/^model:.*/model: $(cat m.txt)/" -e "s/^epochs:.*/epochs: $RANDOM/" cf/base.yaml > cf/run.yaml
python cf/train.py --config cf/run.yaml
