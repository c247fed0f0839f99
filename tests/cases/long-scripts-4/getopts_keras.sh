#!/bin/bash
#SBATCH -p general
#SBATCH --gres=gpu:1
#SBATCH -t 15:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

batch=16; net=InceptionV3; tag=run
while getopts "b:m:t:" opt; do
    case $opt in
        b) batch=$OPTARG ;;
        m) net=$OPTARG ;;
        t) tag=$OPTARG ;;
        *) exit 64 ;;
    esac
done
shift $((OPTIND - 1))
module load tensorflow/2.15
export TF_CPP_MIN_LOG_LEVEL=2
echo "=========================================="
echo "Job ${SLURM_JOB_ID} (${SLURM_JOB_NAME}) on $(hostname)"
echo "Started: $(date '+%F %T')"
echo "Visible GPUs: ${CUDA_VISIBLE_DEVICES:-none}"
echo "=========================================="
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader

DATA=/local/$SLURM_JOB_ID/data
if [ ! -d "$DATA" ]; then
    mkdir -p "$DATA"
    time rsync -a --exclude '*.tmp' /project/lab/data/ "$DATA/"
fi
echo "$(find "$DATA" -type f | wc -l) files staged"

for stain in he pas trichrome; do
    if [[ $stain == pas ]]; then
        echo "skipping $stain: labels not ready"
        continue
    fi
    python kidney/train_keras.py --model $net --batch $batch --images "$DATA/$stain" --tag "$tag-$stain"
done
Rscript kidney/figures.R
