# shellcheck shell=bash disable=SC2153
# This keeps the hook on PYTHONPATH, whatever the script or an activated environment does to that variable.
# In a probe it also stops the script after its training command.

# `PYTHONPATH=src python train.py` takes effect after the trap, so a function stands in for the command once.
__spredict_wrap() {
    local words word
    IFS=$' \t\n' read -ra words <<<"${1//[\"\'\{\}]/}"
    for word in "${words[@]}"; do
        if [[ $word == \$[A-Za-z_]* && ${word:1} != *[!A-Za-z0-9_]* ]]; then
            word=${word:1} && word=${!word-}
        fi
        [[ $word != *[!A-Za-z0-9_./+-]* ]] || continue
        case ${word##*/} in
        python | python[0-9]* | torchrun | accelerate | deepspeed | srun | mpirun | mpiexec | uv | poetry | \
            apptainer | singularity | env | nohup | timeout)
            # In POSIX mode a function with such a name would be a fatal error.
            [[ ! -o posix || $word != *[!A-Za-z0-9_]* ]] || continue
            if ! declare -F "$word" >/dev/null; then
                eval "$word() { __spredict_run $BASHPID $word \"\$@\"; }"
                __spredict_wrapped+=("$word")
                return
            fi
            ;;
        esac
    done
}

# Arguments: the shell that met the command, and the command.
__spredict_run() {
    {
        local shell=$1 path=$SPREDICT_HOOK_PATH${PYTHONPATH:+:$PYTHONPATH} trace=+x
        shift
        [[ $- != *x* ]] || trace=-x
        set +x
    } 2>/dev/null
    set -- "${@/#PYTHONPATH=/PYTHONPATH=$SPREDICT_HOOK_PATH:}"
    # In the background or in a pipe this process is the command's own, and `$!` must stay its id.
    [[ $shell == "$BASHPID" ]] || PYTHONPATH=$path exec "$@"
    local status=0
    PYTHONPATH=$path command "$@" || status=$?
    { set "$trace" && return "$status"; } 2>/dev/null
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

# Arguments: the last command's status, and the next command's line and text.
__spredict_before() {
    [[ -n ${SPREDICT_HOOK_PATH-} && ${FUNCNAME[1]-} != __spredict_* && $3 != __spredict_run* ]] || return 0
    [[ ${__spredict_wrapped[0]-} != "${FUNCNAME[1]-none}" ]] || return 0
    if [[ -n ${__spredict_wrapped[0]-} ]]; then
        unset -f "${__spredict_wrapped[@]}"
        __spredict_wrapped=()
    fi
    if [[ $3 == *PYTHONPATH* ]]; then
        # A command that reads the variable sees it as it would be without us. It may ask whether it is set,
        # and extending an empty one leaves an empty entry, which means the working folder.
        if [[ ${PYTHONPATH-} == "$SPREDICT_HOOK_PATH" ]]; then
            unset PYTHONPATH
        elif [[ -n ${PYTHONPATH-} ]]; then
            PYTHONPATH=${PYTHONPATH#"$SPREDICT_HOOK_PATH":}
        fi
        [[ $3 != *PYTHONPATH=* && $3 != *' -x PYTHONPATH'* ]] || __spredict_wrap "$3"
    elif [[ :${PYTHONPATH-}: != *:"$SPREDICT_HOOK_PATH":* ]]; then
        export PYTHONPATH=$SPREDICT_HOOK_PATH${PYTHONPATH:+:$PYTHONPATH}
    fi
    [[ ${SPREDICT_HOOK-} == probe ]] || return 0
    [[ -z ${SPREDICT_SHIMS-} || $PATH == "$SPREDICT_SHIMS":* ]] || PATH=$SPREDICT_SHIMS:$PATH
    # Without an overlay the job works in a copy of its folder, also after a `cd` to the real one.
    if [[ -n ${SPREDICT_MIRROR-} && $PWD/ == "$SPREDICT_MIRRORED"/* && $PWD != "$SPREDICT_MIRROR"/* ]]; then
        OLDPWD='' builtin cd "$SPREDICT_MIRROR$PWD" || :
    fi
    [[ -z ${SPREDICT_TRAINING_FILE-} ]] || __spredict_gate "$1" "${BASH_SOURCE[1]-}" "$2" "${#BASH_SOURCE[@]}"
}

if [[ -n ${SPREDICT_HOOK_PATH-} ]]; then
    __spredict_wrapped=()
    set -o functrace
    # The last argument gives `$_` its value back; the redirection keeps `set -x` quiet.
    trap '{ __spredict_before "$?" "$LINENO" "$BASH_COMMAND" "$_" || : "$_"; } 2>/dev/null' DEBUG
fi
