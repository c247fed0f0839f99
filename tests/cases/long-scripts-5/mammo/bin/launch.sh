#!/bin/bash
set -eu
task=$1; shift
echo "task $task, view $MAMMO_VIEW"
exec ./bin/inner.sh "${MAMMO_FAMILY}_${MAMMO_SIZE}" --task "$task" "$@"
