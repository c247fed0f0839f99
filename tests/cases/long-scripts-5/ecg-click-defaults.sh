#!/bin/bash
#SBATCH --job-name=ecg12
#SBATCH --gres=gpu:t4:1
#SBATCH --time=4:30:00
#SBATCH -o logs/%j.log
#SBATCH --open-mode=append
#SBATCH --mail-type=NONE

# software stack
ml purge >/dev/null 2>&1
ml Python/3.11.3 CUDA/12.2.0
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
export PYTHONFAULTHANDLER=1

echo "=============================="
echo "job $SLURM_JOB_ID on $(hostname)"
echo "started $(date +'%F %T')"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
echo "=============================="

LEADS=12
RECORDS=/data/ecg/records500
for part in train valid test; do
    echo "$part: $(ls $RECORDS/$part 2>/dev/null | wc -l) records"
done

cd ecg
poetry run python cli.py train -b 176 --leads $LEADS
poetry run python cli.py evaluate --checkpoint runs/best.pt
cd ..

# housekeeping
find . -maxdepth 1 -name 'core.*' -print
du -sh logs 2>/dev/null || true
echo "done: $(date)"
