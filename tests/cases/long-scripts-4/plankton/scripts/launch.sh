#!/bin/bash
set -e
HERE="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"
: "${EPOCHS:=30}"
: "${NETWORK:=resnet50}"
data=$1; shift
exec torchrun --standalone --nproc_per_node "${NPROC:-1}" "$HERE/../train.py" \
    --data "$data" --model "$NETWORK" --epochs "$EPOCHS" --batch-size 32 --accum-steps "${ACCUM:-1}" "$@"
