"""sbatch's command line: where its options end, and which script it would read."""

import os
import stat
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from slurm_predict.errors import InputError
from slurm_predict.records.frozen import replace
from slurm_predict.records.job import Origin, Submission
from slurm_predict.script import limits
from slurm_predict.script.sbatch_options import SBATCH, Option, OptionWord, is_option, refusal

COMMAND_LINE = Origin("command line")
_WRAPPED = "#!/bin/sh\n# This script was created by sbatch --wrap.\n\n{}\n"


def option_words(args: Sequence[str], at: int, cwd: Path = Path()) -> int:
    """How many words the option or `:` at `args[at]` takes; 0 at the script's name."""
    if at >= len(args) or (at and args[at - 1] == "--"):
        return 0
    if args[at] in (":", "--"):
        return 1
    if not is_option(args[at]):
        return 0
    if at + 1 == len(args):
        return 1
    takes_next = SBATCH.split(args[at])[1]
    if takes_next is None:  # a plugin's option: what follows is its value, unless that is the script
        following = args[at + 1]
        if at + 2 == len(args) and following.endswith((".sh", ".sbatch", ".slurm")):
            return 1
        takes_next = not (following.startswith("-") or following == ":" or _is_script(cwd / following))
    return 2 if takes_next else 1


def _is_script(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(2) == b"#!"
    except (OSError, ValueError):
        return False


def components(options: Sequence[str]) -> list[list[Option]]:
    """The options of each component of the job; `:` separates them."""
    parts: list[list[OptionWord]] = [[]]
    is_value = False
    for text in options:
        if text == ":" and not is_value:
            parts.append([])
            continue
        parts[-1].append(OptionWord(text, COMMAND_LINE))
        is_value = not is_value and is_option(text) and bool(SBATCH.split(text)[1])
    return [list(SBATCH.read(words)) for words in parts]


def load_submission(
    args: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    hints: Sequence[str],
    read_stdin: Callable[[], bytes],
) -> Submission:
    """Standard input is read only where sbatch would read it, and a pipe named as the script never."""
    at = 0
    while count := option_words(args, at, cwd):
        at += count
    options, rest = tuple(args[:at]), tuple(args[at:])
    given = {option.name: option.value for part in components(options) for option in part}
    if unnamed := [hint for hint in hints if "=" not in hint]:
        raise InputError(f"--set takes NAME=VALUE, not {unnamed[0]!r}")
    if asked := given.keys() & {"help", "usage", "version"}:
        raise InputError(f"--{min(asked)} submits no job")
    if "wrap" in given and rest:
        raise refusal("--wrap takes no script or script arguments", COMMAND_LINE)
    if "wrap" in given:
        script = os.fsencode(_WRAPPED.format(given["wrap"]))
    else:
        script = _read_script(rest[0], cwd, env) if rest else read_stdin()
    stated = {name: value for name, _, value in (hint.partition("=") for hint in hints)}
    return Submission(options, rest[0] if rest else None, rest[1:], script, cwd, env, stated)


def with_options(submission: Submission, options: Sequence[str]) -> Submission:
    """They go last, since the last use of an option wins."""
    own = submission.options
    end = len(own) - (own[-1:] == ("--",))
    return replace(submission, options=(*own[:end], *options, *own[end:]))


def _read_script(name: str, cwd: Path, env: Mapping[str, str]) -> bytes:
    folders = [] if name.startswith((".", "/")) else env.get("PATH", "").split(":")
    found = (path for folder in ["", *folders] if os.path.exists(path := cwd / folder / name))
    path = next(found, cwd / name)
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # what we took from a pipe, sbatch would miss
            raise InputError("not a regular file, so it is left unread", name)
        with path.open("rb") as file:
            return file.read(limits.SCRIPT_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(getattr(error, "strerror", None) or str(error), name) from error
