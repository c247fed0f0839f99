#!/bin/bash
#SBATCH --job-name=cine-cv
#SBATCH --gres=gpu:1
#SBATCH --time=3-0
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL

module purge
module load gcc/12.3 cuda/12.1
module load cudnn/8.9
export PYTHONUNBUFFERED=1
export TMPDIR=/tmp

one_run () {
    local fold=$1 seed=$2
    local epochs=${3:-85}
    echo "--- fold $fold seed $seed"
    python heart/train_cine.py --model attention_unet --fold "$fold" --seed "$seed" \
        --batch-size 14 --epochs "$epochs"
    python heart/evaluate_dice.py --model "runs/f$fold-s$seed/best.pt" --batch-size 2
}
smoke_test () {
    python heart/train_cine.py --model unet --batch-size 2 --epochs 1
}
epochs=300
SEEDS="11 23 47"
#smoke_test
for ((k = 0; k < 5; k++)); do
    [[ $k == 3 ]] && continue     # annotations of fold 3 are being redone
    for s in $SEEDS; do one_run $k $s; done
done

rc=$?
if [ $rc -ne 0 ]; then
    echo "FAILED ($rc), see the log" >&2
fi
exit $rc
