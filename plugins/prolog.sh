#!/bin/sh
# Slurm Prolog: notes the energy counters of the job's GPUs, so that epilog.sh can record their use.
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
    exec "${SPREDICT_PYTHON:-python3}" -I -m slurm_predict.runs.node_hooks prolog
' sh "$(dirname "$0")" </dev/null >/dev/null 2>&1
exit 0
