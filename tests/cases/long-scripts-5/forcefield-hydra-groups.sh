#!/bin/bash
#SBATCH --job-name=md-potential
#SBATCH --gres=gpu:a100:1
#SBATCH --time=44:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL

module purge
module load gcc/12.3 cuda/12.1
module load cudnn/8.9
export PYTHONUNBUFFERED=1
export TMPDIR=/tmp

printf '%-10s %s\n' node "$(hostname -s)" job "$SLURM_JOB_ID" cards "${CUDA_VISIBLE_DEVICES:-?}"
if command -v nvidia-smi >/dev/null; then
    nvidia-smi -L
fi
which python

export HYDRA_FULL_ERROR=1
pushd forcefield >/dev/null
EXP=water

# python train.py experiment=$EXP model=schnet trainer.max_epochs=5
overrides=(
  experiment=$EXP
  "+trainer.accumulate_grad_batches=2"
  data.val_batch_size=400
  'hydra.run.dir=runs/${model.name}/${now:%m%d}'
  run_name=nequip_comparison
)
uv run train.py "${overrides[@]}"
popd >/dev/null

status=$?
echo "finished with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
