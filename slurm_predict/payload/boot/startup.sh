# shellcheck shell=bash disable=SC2153
# Bash reads this before any script, as BASH_ENV. It keeps the hook on PYTHONPATH, whatever the script
# or an activated environment does to it. In a probe it also stops the script after its training command.

# shellcheck source=/dev/null
[[ ! -r ${SPREDICT_BASH_ENV-} ]] || . "$SPREDICT_BASH_ENV"

# `PYTHONPATH=src python train.py` takes effect after the trap, so the command itself is wrapped.
__spredict_wrap() {
    local words word
    IFS=$' \t\n' read -ra words <<<"${1//[\"\'\{\}]/}"
    for word in "${words[@]}"; do
        if [[ $word == \$[A-Za-z_]* && ${word:1} != *[!A-Za-z0-9_]* ]]; then
            word=${word:1} && word=${!word-}
        fi
        [[ $word != *[!A-Za-z0-9_./+-]* ]] || continue
        case ${word##*/} in
        python | python[0-9]* | torchrun | accelerate | deepspeed | mpirun | mpiexec | uv | poetry | \
            apptainer | singularity | env | nohup | timeout)
            declare -F "$word" >/dev/null || eval "$word() { __spredict_run $word \"\$@\"; }"
            ;;
        esac
    done
}

__spredict_run() {
    # shellcheck disable=SC2097,SC2098
    PYTHONPATH=$SPREDICT_HOOK_PATH${PYTHONPATH:+:$PYTHONPATH} \
        command "${@/#PYTHONPATH=/PYTHONPATH=$SPREDICT_HOOK_PATH:}"
}

# Arguments: the last command's status, and the next command's file, line and depth of calls.
__spredict_gate() {
    if [[ ${2##*/} == "$SPREDICT_TRAINING_FILE" ]] &&
        (($3 >= SPREDICT_TRAINING_LINE && $3 <= SPREDICT_TRAINING_END)); then
        : >>"$SPREDICT_HOOK_DIR/reached"
        __spredict_shell=$BASHPID __spredict_depth=$4 __spredict_background=${!-}
    elif [[ ${__spredict_shell-} == "$BASHPID" ]] && (($4 <= __spredict_depth)); then
        if [[ ${!-} == "$__spredict_background" ]] || ! kill -0 "$!"; then
            echo "$1" >"$SPREDICT_HOOK_DIR/passed"
            while :; do kill -STOP "$BASHPID"; done
        fi
    fi
}

__spredict_before() {
    [[ -n ${SPREDICT_HOOK_PATH-} ]] || return 0
    if [[ :${PYTHONPATH-}: != *:"$SPREDICT_HOOK_PATH":* ]]; then
        export PYTHONPATH=$SPREDICT_HOOK_PATH${PYTHONPATH:+:$PYTHONPATH}
    fi
    # Extending an empty PYTHONPATH leaves an empty entry, which means the working folder. Scripts rely on it.
    if [[ $PYTHONPATH == "$SPREDICT_HOOK_PATH" ]]; then
        case $3 in *PYTHONPATH=*\$PYTHONPATH* | *PYTHONPATH=*\$\{PYTHONPATH\}*) PYTHONPATH+=: ;; esac
    fi
    [[ ${SPREDICT_HOOK-} == probe ]] || return 0
    [[ -z ${SPREDICT_SHIMS-} || $PATH == "$SPREDICT_SHIMS":* ]] || PATH=$SPREDICT_SHIMS:$PATH
    # Without an overlay the job works in a copy of its folder, also after a `cd` to the real one.
    if [[ -n ${SPREDICT_MIRROR-} && $PWD/ == "$SPREDICT_MIRRORED"/* && $PWD != "$SPREDICT_MIRROR"/* ]]; then
        OLDPWD='' builtin cd "$SPREDICT_MIRROR$PWD" || :
    fi
    [[ $3 != *PYTHONPATH=* ]] || __spredict_wrap "$3"
    [[ -z ${SPREDICT_TRAINING_FILE-} ]] || __spredict_gate "$1" "${BASH_SOURCE[1]-}" "$2" "${#BASH_SOURCE[@]}"
}

set -o functrace
# The last argument gives `$_` its value back; the redirection keeps `set -x` quiet.
trap '{ __spredict_before "$?" "$LINENO" "$BASH_COMMAND" "$_" || : "$_"; } 2>/dev/null' DEBUG
