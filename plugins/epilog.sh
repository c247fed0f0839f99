#!/bin/sh
# Slurm Epilog: puts back the power limits that a killed sweep left on the job's GPUs and, where
# prolog.sh is installed too, records the job's GPU energy.
#
# It reads SPREDICT_PYTHON (the Python that has spredict) and SPREDICT_SITE from spredict.env
# beside it. That file and that Python run as root, so only root may be able to change them.
# A failure would drain the node, so whatever happens this exits 0, within ten seconds.

[ -n "${SLURM_JOB_GPUS:-}" ] || exit 0
PATH=/usr/bin:/bin
export PATH
# shellcheck disable=SC2016  # the inner shell expands these
timeout -s KILL "${SPREDICT_PATIENCE_S:-10}" sh -c '
    set -a
    [ ! -f "$1/spredict.env" ] || . "$1/spredict.env"
    exec "${SPREDICT_PYTHON:-python3}" -I -m slurm_predict.runs.node_hooks "$2"
' sh "$(dirname "$0")" "${1:-epilog}" </dev/null >/dev/null 2>&1
exit 0
