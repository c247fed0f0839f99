#!/bin/bash
#SBATCH -p cpu -N 1 -c 32 -t 10:00:00
#SBATCH hetjob
#SBATCH -p gpu -N 2 --gres=gpu:4 --ntasks-per-node=4
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
srun --het-group=0 python data_server.py --batch-size 4096 &
srun --het-group=1 python run_pretraining.py --bert_model bert-large-uncased --train_batch_size 16 --max_steps 7038
