#!/bin/bash
#SBATCH --job-name=asr-sami
#SBATCH --gres=gpu:a30:1
#SBATCH --time=1-00:00
#SBATCH --output logs/%x.%j.txt
#SBATCH --mail-type FAIL
# mail goes to the address in ~/.forward

# software stack
ml purge >/dev/null 2>&1
ml Python/3.11.3 CUDA/12.2.0
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
export PYTHONFAULTHANDLER=1

# group-wide tuning for each kind of card (sets ASR_BATCH and friends)
. /projects/speechlab-7731/etc/card-defaults.sh

size=small
encoder="conformer_$size"
n_epochs=60
printf '%-10s %s\n' node "$(hostname -s)" job "$SLURM_JOB_ID" cards "${CUDA_VISIBLE_DEVICES:-?}"
if command -v nvidia-smi >/dev/null; then
    nvidia-smi -L
fi
which python

args="--model $encoder"
args="$args --batch-size ${ASR_BATCH:-24}"
args+=" --epochs $n_epochs"
args+=" --beam-size 10 --valid-batch-size 4"
echo "python asr/train_ctc.py $args"
python asr/train_ctc.py $args

rc=$?
if [ $rc -ne 0 ]; then
    echo "FAILED ($rc), see the log" >&2
fi
exit $rc
