#!/bin/bash
#SBATCH --job-name=seabed
#SBATCH --gres=gpu:1
#SBATCH --constraint=a100
#SBATCH --time=37:30:00
#SBATCH --output logs/%x.%j.txt
#SBATCH --mail-type FAIL
# mail goes to the address in ~/.forward

module purge
module load gcc/12.3 cuda/12.1
module load cudnn/8.9
export PYTHONUNBUFFERED=1
export TMPDIR=/tmp

echo "=============================="
echo "job $SLURM_JOB_ID on $(hostname)"
echo "started $(date +'%F %T')"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
echo "=============================="

stage() {
    python sonar/train_seabed.py --model vit_base_patch16 --stage "$1" \
        --batch-size "$2" --epochs "$3"
}

echo "linear probe"
stage probe 512 15

echo "everything unfrozen"
stage full 64 70

python sonar/export_onnx.py --model runs/full/last.pt --batch-size 1

rc=$?
if [ $rc -ne 0 ]; then
    echo "FAILED ($rc), see the log" >&2
fi
exit $rc
