#!/bin/bash -p
# Written by `spredict shim`: an sbatch that is `spredict submit`. Delete this file to be rid of it.
# Bash keeps exported functions such as `module` for the job, as dash would not, and -p skips BASH_ENV.
set +p
python=@PYTHON@

# SPREDICT_SBATCH holds the id of the process that is calling sbatch, then each sbatch that was tried.
# A job inherits the variable, so it counts only in a descendant of that process.
called_by_spredict() {
    local pid=$$ stat
    while [[ $pid != "${SPREDICT_SBATCH%%:*}" ]]; do
        stat=$(<"/proc/$pid/stat") || return 1
        read -r _ pid _ <<<"${stat##*) }"
    done
} 2>/dev/null

if [[ -z $SPREDICT_SBATCH ]] || ! called_by_spredict; then
    export SPREDICT_SBATCH=$$
    if [[ ! $1 =~ ^(-h|-V|--help|--usage|--version)$ ]]; then
        # Falling back after a failed submission could double the job, so the installation is tried first.
        imports='import slurm_predict.cli.main, slurm_predict.cli.submit, slurm_predict.submit.flow'
        if complaint=$("$python" -P -c "$imports" 2>&1 </dev/null) && [[ -z $complaint ]]; then
            exec "$python" -P -m slurm_predict submit --as-sbatch "$@"
        fi
        [[ ! -t 2 ]] || echo "spredict: ${complaint##*$'\n'}; submitting the job unchanged" >&2
    fi
fi

# The next one may be another shim, or a wrapper that calls sbatch again. None is tried twice.
mapfile -t candidates < <(type -aP sbatch)
for candidate in "${candidates[@]}"; do
    if [[ ! $candidate -ef $0 && $SPREDICT_SBATCH: != *":$candidate:"* ]]; then
        SPREDICT_SBATCH+=:$candidate exec -a sbatch "$candidate" "$@"
    fi
done
echo "spredict: Slurm's own sbatch is not on PATH" >&2
exit 127
