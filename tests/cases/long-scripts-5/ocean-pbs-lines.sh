#!/bin/bash
# Moved over from the old Torque machine; half of the header was never translated.
#PBS -N sst_forecast
#PBS -q climate
#PBS -l nodes=2
#PBS -l walltime=14:15:00
##PBS -l walltime=48:00:00
#PBS -j oe
#SBATCH --gres=gpu:4
#SBATCH --ntasks-per-node=4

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

{
  date
  git rev-parse --short HEAD || echo "not a checkout"
  env | grep -E '^(SLURM|CUDA)' | sort
} > "provenance-$SLURM_JOB_ID.txt" 2>&1

LEAD_DAYS=14
declare -i PER_CARD=2
PER_CARD+=4
readonly PASSES=$(( LEAD_DAYS * 10 ))
mpirun -np 8 --map-by ppr:4:node -x MASTER_ADDR -x MASTER_PORT -mca pml ob1 -mca btl ^openib \
    python -u ocean/train_sst.py --model FNO2d --lead-days $LEAD_DAYS \
    --batch-size-per-gpu $PER_CARD --epochs $PASSES --rollout-steps 12

rc=$?
if [ $rc -ne 0 ]; then
    echo "FAILED ($rc), see the log" >&2
fi
exit $rc
