#!/bin/bash
#SBATCH --nodes=1 --ntasks-per-node=2 --gpus-per-node=2
#SBATCH --time=1200
#SBATCH --job-name=xvector
#SBATCH --output logs/%x.%j.txt
#SBATCH --mail-type FAIL
# mail goes to the address in ~/.forward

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

PY="conda run -p /opt/envs/speaker --live-stream python"
$PY speaker/make_manifest.py --root /data/voices --batch_size=10000

STAGE=2
if [ $STAGE -le 1 ]; then
    srun $PY speaker/train.py --config-name=base model=xvector trainer.max_steps=1000
fi
if [ $STAGE -le 2 ]; then
    srun $PY speaker/train.py -cn large_margin model=ecapa_tdnn \
        ++trainer.precision=16 '~trainer.val_check_interval' optim.warmup_steps=4000
fi

rc=$?
if [ $rc -ne 0 ]; then
    echo "FAILED ($rc), see the log" >&2
fi
exit $rc
