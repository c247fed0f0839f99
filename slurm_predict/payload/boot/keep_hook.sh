# shellcheck shell=bash disable=SC2153
# This keeps the hook on PYTHONPATH, whatever the script or an activated environment does to that variable.
# In a probe it also stops the script after its training command.
# Even local variables have our prefix, since the script's own may be read-only or exported.

# `PYTHONPATH=src python train.py` takes effect after the trap, so a function stands in for the command once.
__spredict_wrap() {
    local __spredict_words __spredict_word
    IFS=$' \t\n' read -ra __spredict_words <<<"${1//[\"\'\{\}]/}"
    for __spredict_word in "${__spredict_words[@]}"; do
        if [[ $__spredict_word == \$[A-Za-z_]* && ${__spredict_word:1} != *[!A-Za-z0-9_]* ]]; then
            __spredict_word=${__spredict_word:1} && __spredict_word=${!__spredict_word-}
        fi
        set -- "$__spredict_word"
        [[ $1 != *[!A-Za-z0-9_./+-]* ]] || continue
        case ${1##*/} in
        python | python[0-9]* | torchrun | accelerate | deepspeed | srun | mpirun | mpiexec | uv | poetry | \
            apptainer | singularity | env | nohup | timeout)
            # In POSIX mode a function with such a name would be a fatal error.
            [[ ! -o posix || $1 != *[!A-Za-z0-9_]* ]] || continue
            if ! declare -F "$1" >/dev/null; then
                # Without the `&&` a failure would run the script's ERR trap twice.
                eval "$1() { __spredict_run $BASHPID $1 \"\$@\" && { :; } 2>/dev/null; }"
                # shellcheck disable=SC2163
                export -fn "$1" || : # `set -a` would hand the function to other shells
                __spredict_wrapped+=("$1")
                return
            fi
            ;;
        esac
    done
}

# Arguments: the shell that met the command, and the command.
__spredict_run() {
    {
        local __spredict_owner=$1 __spredict_trace=+x __spredict_status=0
        local __spredict_path=$SPREDICT_HOOK_PATH${PYTHONPATH:+:$PYTHONPATH}
        shift
        [[ $- != *x* ]] || __spredict_trace=-x
        set +x
    } 2>/dev/null
    [[ ${1##*/} == python* ]] || set -- "${@/#PYTHONPATH=/PYTHONPATH=$SPREDICT_HOOK_PATH:}"
    # In the background or in a pipe this process is the command's own, and `$!` must stay its id.
    [[ $__spredict_owner == "$BASHPID" ]] || PYTHONPATH=$__spredict_path exec "$@"
    PYTHONPATH=$__spredict_path command "$@" || __spredict_status=$?
    { set "$__spredict_trace" && return "$__spredict_status"; } 2>/dev/null
}

# Gives PYTHONPATH the value that it would have had without us.
__spredict_hide() {
    if [[ ${PYTHONPATH-} == "$SPREDICT_HOOK_PATH" ]]; then
        unset PYTHONPATH
    elif [[ ${PYTHONPATH-} == "$SPREDICT_HOOK_PATH":* ]]; then
        PYTHONPATH=${PYTHONPATH#"$SPREDICT_HOOK_PATH":}
    fi
}

# Whether the trap must go before the given command, since the script would then notice it.
# For example, `functrace` would run a function's RETURN trap, which cleans up, after each call that it makes.
__spredict_is_in_the_way() {
    case $1 in
    trap\ *\ RETURN* | trap\ *\ DEBUG* | *BASH_XTRACEFD=* | export\ *SHELLOPTS* | shopt\ *extdebug*) return 0 ;;
    readonly\ *PYTHONPATH*) return 0 ;;
    declare\ *PYTHONPATH* | typeset\ *PYTHONPATH* | local\ *PYTHONPATH*) [[ $1 != *\ -*([a-zA-Z])r* ]] || return 0 ;;
    set\ [-+][!-]*) [[ $1 != *\ @(-*([a-zA-Z])[vT]|verbose|functrace)* ]] || return 0 ;;
    esac
    # The trap makes each command many times slower, which a long loop in the shell would feel.
    ((++__spredict_commands > 10000))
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
    if [[ ${SPREDICT_HOOK-} != probe ]] && __spredict_is_in_the_way "$3"; then
        # The hook goes too, as nothing could hide it any more. The job's output is still followed.
        trap - DEBUG
        set +o functrace
        __spredict_hide
    elif [[ $3 == *PYTHONPATH* ]]; then
        # A command that reads the variable sees it as it would be without us. It may ask whether it is set,
        # and extending an empty one leaves an empty entry, which means the working folder.
        __spredict_hide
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

if [[ ${SPREDICT_HOOK-} == record && ($- == *[vT]* || -n ${BASH_XTRACEFD-}) ]]; then
    __spredict_hide
elif [[ -n ${SPREDICT_HOOK_PATH-} ]]; then
    __spredict_wrapped=() __spredict_commands=0
    set -o functrace
    # The last argument gives `$_` its value back; the redirection keeps `set -x` quiet.
    trap '{ __spredict_before "$?" "$LINENO" "$BASH_COMMAND" "$_" || : "$_"; } 2>/dev/null' DEBUG
fi
