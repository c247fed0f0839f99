#!/bin/bash
#SBATCH --gpus=1 --time=12:00:00
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
pushd inet >/dev/null
python main.py --arch resnet34 --epochs 30 /data/inet 2>&1 | tee "train_$SLURM_JOB_ID.log"
python main.py --arch resnet34 -b 1024 --evaluate /data/inet
popd
