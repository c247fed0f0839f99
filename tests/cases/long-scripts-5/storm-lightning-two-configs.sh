#!/bin/bash
#SBATCH --job-name=hail
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --gres=gpu:2
#SBATCH --time=16:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL

# software stack
ml purge >/dev/null 2>&1
ml Python/3.11.3 CUDA/12.2.0
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
export PYTHONFAULTHANDLER=1

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n1)
MASTER_PORT=$((20000 + SLURM_JOB_ID % 9000))
export MASTER_ADDR MASTER_PORT
export NCCL_DEBUG=WARN
export NCCL_SOCKET_IFNAME=^lo,docker0

CONF=storm/conf
srun python storm/cli.py fit \
    -c $CONF/defaults.yaml \
    --config $CONF/cluster.yaml \
    --trainer.num_nodes "$SLURM_NNODES" \
    --data.init_args.batch_size 9 \
    --trainer.logger.init_args.name resnet_baseline_e20

srun -N1 -n1 python storm/cli.py test -c $CONF/defaults.yaml \
    --data.init_args.batch_size 40 --trainer.precision 32-true --ckpt_path best.ckpt

# housekeeping
find . -maxdepth 1 -name 'core.*' -print
du -sh logs 2>/dev/null || true
echo "done: $(date)"
