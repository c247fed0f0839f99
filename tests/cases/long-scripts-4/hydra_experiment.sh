#!/bin/bash
#SBATCH --job-name=derm
#SBATCH --gpus=1
#SBATCH --mem-per-cpu=6G
#SBATCH --time=0-14
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

module purge
module load gcc/11.3.0 cuda/12.1 cudnn/8.9
module load pytorch/2.3.0
module list 2>&1

export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-4}
export PYTHONUNBUFFERED=1
export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True
ulimit -n 8192

DATA=/local/$SLURM_JOB_ID/data
if [ ! -d "$DATA" ]; then
    mkdir -p "$DATA"
    time rsync -a --exclude '*.tmp' /project/lab/data/ "$DATA/"
fi
echo "$(find "$DATA" -type f | wc -l) files staged"

cd derm
export HYDRA_FULL_ERROR=1
poetry install --no-root --quiet
# poetry run python src/train.py experiment=debug trainer.max_epochs=1
srun poetry run python src/train.py model=effnet experiment=long \
    data.root="$DATA" trainer.accumulate_grad_batches=2 'tags=[isic,long]'
poetry run python src/eval.py ckpt_path=logs/last.ckpt data.batch_size=256
