#!/bin/bash
#SBATCH --job-name=whisper_tiny_swiss
#SBATCH --gres=gpu:a40:1
#SBATCH --time=21:00:00
#SBATCH --output logs/%x.%j.txt
#SBATCH --mail-type FAIL
# mail goes to the address in ~/.forward

module purge
module load gcc/12.3 cuda/12.1
module load cudnn/8.9
export PYTHONUNBUFFERED=1
export TMPDIR=/tmp

{
  date
  git rev-parse --short HEAD || echo "not a checkout"
  env | grep -E '^(SLURM|CUDA)' | sort
} > "provenance-$SLURM_JOB_ID.txt" 2>&1

python - <<'CHECK'
import torch
batch_size = 1
epochs = 1
print(torch.cuda.get_device_name(0), torch.zeros(batch_size).cuda())
CHECK

apptainer exec --nv --pwd "$PWD" --env-file /dev/null \
    --bind /corpora/dialects:/corpus:ro \
    images/speech.sif python3 dialect/finetune_whisper.py

rc=$?
if [ $rc -ne 0 ]; then
    echo "FAILED ($rc), see the log" >&2
fi
exit $rc
