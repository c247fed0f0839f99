#!/bin/bash
#SBATCH --job-name=vocoder
#SBATCH --gpus-per-task=h100:1 --ntasks=1
#SBATCH --time=3:55:00
#SBATCH --signal=B:SIGUSR1@300
#SBATCH --requeue
#SBATCH -o logs/%j.log
#SBATCH --open-mode=append
#SBATCH --mail-type=NONE

function on_signal {
    echo "out of time, going round again (restart ${SLURM_RESTART_COUNT:-0})"
    scontrol requeue "$SLURM_JOB_ID"
}
trap 'on_signal' SIGUSR1
RESUME=""
if [ -e "ckpt/$SLURM_JOB_ID/last.pt" ]; then RESUME="--resume ckpt/$SLURM_JOB_ID/last.pt"; fi
export VOC_BATCH=26
{
  date
  git rev-parse --short HEAD || echo "not a checkout"
  env | grep -E '^(SLURM|CUDA)' | sort
} > "provenance-$SLURM_JOB_ID.txt" 2>&1

go() {
    srun -n1 -t 230 -c 12 --container-image /images/audio-24.05.sqsh \
        --container-mounts="$PWD:$PWD" --container-workdir "$PWD" --no-container-mount-home \
        bash -c 'timeout -s INT 225m python tts/train_vocoder.py --batch_size $VOC_BATCH "$@"' _ "$@"
}
go --model hifigan_v1 --epochs 3100 --checkpoint_interval 5000 $RESUME &
wait $!

status=$?
echo "finished with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
