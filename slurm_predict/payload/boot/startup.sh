# shellcheck shell=bash
# Bash reads this before any script, as BASH_ENV. In a job's batch shell it starts the watcher.
# The redirections keep `set -x` quiet.
{
    # shellcheck source=/dev/null
    [[ ! -r ${SPREDICT_BASH_ENV-} ]] || . "$SPREDICT_BASH_ENV" 2>&9

    # A site's wrapper around sbatch, or its task prolog, may be a bash script too.
    __spredict_script=
    if [[ -n ${SPREDICT_WATCH-} ]]; then
        while IFS= read -rd '' __spredict_word; do
            [[ $__spredict_word != */slurm_script ]] || __spredict_script=$__spredict_word
        done <"/proc/$$/cmdline"
    fi
    # shellcheck source=/dev/null
    if [[ -n $__spredict_script ]]; then
        . "${BASH_SOURCE[0]%/*}/watch.sh"
    else
        . "${BASH_SOURCE[0]%/*}/keep_hook.sh"
    fi
} 8>&1 9>&2 2>/dev/null
