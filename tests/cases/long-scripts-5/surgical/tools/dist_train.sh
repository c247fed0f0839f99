#!/usr/bin/env bash
cfg=$1
cards=$2
python -m torch.distributed.launch --nproc_per_node=$cards --master_port=${PORT:-29500} \
    $(dirname "$0")/train.py $cfg --launcher pytorch ${@:3}
