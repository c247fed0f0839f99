#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=4 --gpus-per-node=a100:4
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
srun python cli.py fit -c pl/base.yaml -c pl/long.yaml --data.init_args.batch_size 20 --trainer.num_nodes $SLURM_JOB_NUM_NODES
srun python cli.py test -c pl/base.yaml --ckpt_path best
