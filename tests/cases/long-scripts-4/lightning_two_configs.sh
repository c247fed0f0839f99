#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=3
#SBATCH --gres=gpu:a30:3
#SBATCH --signal=SIGUSR1@90
#SBATCH --time=12:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

module purge
module load Miniforge3/24.3.0 CUDA/12.1.1
source "$(conda info --base)/etc/profile.d/conda.sh"
conda activate torch23

# fabric settings from the cluster wiki
export NCCL_DEBUG=WARN
export NCCL_SOCKET_IFNAME=^docker0,lo
export NCCL_IB_TIMEOUT=22
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n1)
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))

echo "commit: $(git rev-parse --short HEAD 2>/dev/null || echo unknown)"
git status --short | head -20
which python
python --version
python -c 'import torch; print(torch.__version__, torch.cuda.device_count())'

PROJ=./galaxy
CONF=$PROJ/conf
srun python $PROJ/cli.py fit -c $CONF/base.yaml -c $CONF/cluster.yaml \
    --trainer.num_nodes "$SLURM_NNODES" --trainer.devices 3 \
    --data.init_args.batch_size 40

srun -N1 -n1 python $PROJ/cli.py test -c $CONF/base.yaml --data.init_args.batch_size 400 --ckpt_path best.ckpt
status=$?
echo "Finished $(date) with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
