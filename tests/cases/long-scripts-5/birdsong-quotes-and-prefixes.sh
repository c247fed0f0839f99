#!/usr/bin/env bash
#SBATCH -J "dawn chorus #3 -N 9 $USER" --comment='Maria said "use -t 10"'
#SBATCH --partit "audio"   # she can't use -p bigmem
#SBATCH -N3 -c6 --mem-per-c=3G#--nodes=5
#SBATCH --ntasks-per-no 2
#SBATCH --gpus-per-no='l40s:2'
#SBATCH -t45
#SBATCH --time '2-3:07:20' # was --time=4-0
#SBATCH --time-mi=6:00:00
#SBATCH -a 3-21:6,40,42%1
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL

set -o pipefail
module purge
module load gcc/12.3 cuda/12.1
module load cudnn/8.9
export PYTHONUNBUFFERED=1
export TMPDIR=/tmp

hosts=( $(scontrol show hostnames $SLURM_JOB_NODELIST) )
export MASTER_ADDR=${hosts[0]}
export MASTER_PORT=29617
export NCCL_IB_TIMEOUT=22
export TORCH_NCCL_ASYNC_ERROR_HANDLING=1

echo "=============================="
echo "job $SLURM_JOB_ID on $(hostname)"
echo "started $(date +'%F %T')"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
echo "=============================="

SITE=$(printf 'recorder%03d' "$SLURM_ARRAY_TASK_ID")
srun --cpu-bind=cores -K1 python birds/train_tagger.py --model Cnn14 \
     --site "$SITE" --batch-size 20 --max-epochs 44 --mixup-epochs 30

status=$?
echo "finished with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
