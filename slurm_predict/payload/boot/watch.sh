# shellcheck shell=sh disable=SC2154,SC3013
# A batch shell reads this once, before its script, and so starts the job's watcher.
# Descriptors 8 and 9 are the job's standard output and standard error. Nothing here may fail or print.

# The job's files were opened for appending, so that a restart keeps them. A first start empties them, as
# Slurm would have. A file with the job's id in its name is new, and may hold the site's greeting already.
__spredict_empty() {
    [ -f "$1" ] && [ -s "$1" ] || return 0
    case $(command -p readlink "$1") in
    *"${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}"* | *"$SLURM_JOB_ID"*) [ "$1" -ot "$__spredict_script" ] || return 0 ;;
    esac
    true >|"$1" || :
}

# The last resort, for when the watcher is dead or could not start. The arguments are the limit that spredict
# set, how long before it to act, the limit that the job would have had, and the words for the job's output.
__spredict_backstop() {
    trap '' HUP INT QUIT USR1 USR2 ALRM TERM XCPU
    set +eu
    limit_s=$1 lead_s=$2 full=$3 job=$SLURM_JOB_ID
    [ -z "$SLURM_ARRAY_JOB_ID" ] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
    # This bounds the restarts even where each one loses its new limit.
    [ "${SLURM_RESTART_COUNT:-0}" -lt 10 ] || return
    unset SQUEUE_ACCOUNT SQUEUE_LICENSES SQUEUE_NAMES SQUEUE_PARTITION SQUEUE_QOS SQUEUE_STATES SQUEUE_USERS
    # The job's clock may have begun before its script, so Slurm is asked some time ahead.
    end=$(($(date +%s) + limit_s))
    due=$((end - limit_s + (limit_s - lead_s) * 3 / 4))
    for question in 1 2 3 4; do
        while [ "$(date +%s)" -lt "$due" ]; do
            sleep 2
            grep -qs '^State:.[^Z]' "/proc/$$/status" || return
        done
        answer=$(SLURM_TIME_FORMAT=%s squeue -h -a -j "$job" -o '%T %e %l')
        [ -n "$answer" ] || answer="RUNNING $end $((limit_s / 60)):00"
        IFS=' :-' read -r state end first second third fourth <<END
$answer
END
        # The limit reads M:SS, H:MM:SS or D-HH:MM:SS.
        minutes=$first
        [ -z "$third" ] || minutes=$((first * 60 + ${second#0}))
        [ -z "$fourth" ] || minutes=$(((first * 24 + ${second#0}) * 60 + ${third#0}))
        # A limit that is no longer ours was raised by the site's guard, or is the user's own.
        [ "$state" = RUNNING ] && [ "$minutes" = $((limit_s / 60)) ] || return
        due=$((end - lead_s))
        [ "$(date +%s)" -lt "$due" ] && [ "$question" -lt 4 ] && continue
        # A requeue cannot be undone, so it must not come before an update that the site will refuse.
        # Slurm lets an operator's job run on. It denies others permission, but lets them keep their limit.
        case $(LC_ALL=C scontrol update "JobId=$job" "TimeLimit=$full" 2>&1) in
        *"permission denied"*) scontrol update "JobId=$job" "TimeLimit=$minutes" || return ;;
        *) return ;;
        esac
        printf '\nspredict: %s\n' "$4" >&9
        printf 'requeue %s\nupdate JobId=%s TimeLimit=%s\n' "$job" "$job" "$full" | scontrol
        return
    done
}

# Slurm kills the watcher when this shell ends, so the shell waits until a rescue or a last save is done.
__spredict_leave() {
    set +x
    kill -s URG "$__spredict_watcher" || return 0
    __spredict_waits=0
    while [ -e "/proc/$__spredict_watcher/exe" ] && [ $((__spredict_waits += 1)) -le 400 ]; do
        command -p sleep 0.05 || return 0
    done
}

if [ -n "${SPREDICT_WATCH-}" ]; then
    if [ -n "${SPREDICT_WATCH_EMPTIES-}" ]; then
        unset SLURM_OPEN_MODE # or srun would append to its own files
        if [ -z "${SLURM_RESTART_COUNT-}" ]; then
            : "${__spredict_script:=$0}"
            __spredict_empty /dev/fd/8
            __spredict_empty /dev/fd/9
        fi
    fi
    __spredict_watcher=
    # The watcher may have to repeat a rescue. Slurm must not end this shell, and with it the watcher, between
    # the requeue and the new limit.
    [ -z "${SLURM_RESTART_COUNT-}" ] || trap '__spredict_is_ended=1' TERM
    __spredict_setup=$("$SPREDICT_WATCH_PYTHON" -P -m slurm_predict.watch.watcher $$ 3>&1 >/dev/null </dev/null) || :
    [ -z "${SLURM_RESTART_COUNT-}" ] || trap - TERM
    [ -z "${__spredict_is_ended-}" ] || exit 143
    eval "$__spredict_setup" || :
    unset __spredict_setup
    if [ -n "${SPREDICT_WATCH_BACKSTOP-}" ]; then
        (eval "__spredict_backstop $SPREDICT_WATCH_BACKSTOP" >/dev/null 8>&- </dev/null &) || :
    fi
    [ -z "$__spredict_watcher" ] || trap '{ __spredict_leave || :; } 2>/dev/null' EXIT
    __spredict_boot=$SPREDICT_WATCH_BOOT
    unset SPREDICT_WATCH SPREDICT_WATCH_PYTHON SPREDICT_WATCH_BOOT SPREDICT_WATCH_BACKSTOP SPREDICT_WATCH_EMPTIES
    if [ -n "${BASH_VERSION-}" ]; then
        # shellcheck source=/dev/null
        . "$__spredict_boot/keep_hook.sh"
    elif [ "${PYTHONPATH-}" = "$__spredict_boot" ]; then
        export SPREDICT_HOOK_WAS_EMPTY=1
    fi
fi
