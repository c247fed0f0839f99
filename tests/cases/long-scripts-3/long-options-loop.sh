#!/bin/bash
#SBATCH --gres gpu:1
#SBATCH --time 2:0:0
ARCH=resnet50 BS=256 EPOCHS=90
EXTRA=()
while [[ $# -gt 0 ]]; do
  key="$1"
  case $key in
    --arch=*) ARCH="${key#*=}"; shift ;;
    --bs|--batch) BS="$2"; shift 2 ;;
    --quick) EPOCHS=1; shift ;;
    *) EXTRA+=("$1"); shift ;;
  esac
done
[[ $ARCH == vit* ]] && EPOCHS=$((EPOCHS / 2))
python -u main.py --arch $ARCH --batch-size $BS --epochs $EPOCHS "${EXTRA[@]}" /data/imagenet 2>&1 | tee "log_$(date +%F).txt"
