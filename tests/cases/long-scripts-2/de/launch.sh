#!/usr/bin/env bash
set -euo pipefail
HERE=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")" &>/dev/null && pwd)
source "$HERE/common.sh"
exec torchrun --nproc_per_node="$NGPU" sft.py --model_name_or_path "${MODEL:?}" --per_device_train_batch_size "$MICRO" \
  --gradient_accumulation_steps "$(accumulation)" --max_steps "${STEPS-1500}"
