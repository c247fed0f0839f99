#!/bin/sh
# Slurm Prolog: notes the energy counters of the job's GPUs, so that epilog.sh can record their use.
# That script, which must lie beside this one, does the work. This always exits 0.

/bin/sh "${0%/*}/epilog.sh" prolog >/dev/null 2>&1
exit 0
