#!/bin/bash
#SBATCH -p short
#SBATCH -N 2
#SBATCH --gres=gpu:t4:4
#SBATCH -t 50:00
#SBATCH -o logs/%j.log
#SBATCH --open-mode=append
#SBATCH --mail-type=NONE

usage() { echo "usage: $0 [-m model] [-b batch] [-- --epochs 100 ...]" >&2; exit 64; }
arch=resnet50
bsz=128
while getopts ":m:b:h" opt; do
  case "$opt" in
    m) arch=$OPTARG ;;
    b) bsz=$OPTARG ;;
    h|\?) usage ;;
  esac
done
shift $((OPTIND - 1))

# software stack
ml purge >/dev/null 2>&1
ml Python/3.11.3 CUDA/12.2.0
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
export PYTHONFAULTHANDLER=1

printf '%-10s %s\n' node "$(hostname -s)" job "$SLURM_JOB_ID" cards "${CUDA_VISIBLE_DEVICES:-?}"
if command -v nvidia-smi >/dev/null; then
    nvidia-smi -L
fi
which python

python derm/train_lesions.py --arch "$arch" --batch-size "$bsz" --epochs 80 "$@"

rc=$?
if [ $rc -ne 0 ]; then
    echo "FAILED ($rc), see the log" >&2
fi
exit $rc
