#!/bin/bash
net="$1"
nice -n 5 python train_mammo.py --model "$net" --batch-size "$MAMMO_BATCH" \
    --epochs "${MAMMO_EPOCHS:-42}" "${@:2}"
