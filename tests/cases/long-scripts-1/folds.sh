#!/bin/bash
#SBATCH --gres=gpu:1 -t 72:00:00
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
run_fold() {
  local fold=$1 loss=$2; shift 2
  /usr/bin/time -v python3.10 -W ignore train_seg.py --net unet --fold "$fold" --loss "$loss" -b 8 "$@" > "logs/$fold.$loss" 2>&1
  python3.10 predict.py --net unet --fold "$fold" -b 1
}
for ((f=0; f<5; f++)); do
  [[ $f -eq 3 ]] && continue
  for loss in {dice,ce}; do run_fold $f $loss --max_epochs 120; done
done
