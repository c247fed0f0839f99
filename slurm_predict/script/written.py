"""What a script says anywhere in its text, including the handlers and branches that are not evaluated."""

import os
import re
from collections.abc import Iterable, Mapping

from slurm_predict.records.job import Origin, Submission
from slurm_predict.script.knowledge import FIXED, SIGNS

_QUOTED_OR_COMMENT = re.compile(r"""('[^'\n]*'|"(?:\\.|[^"\\\n])*"|\\.|\A#!.*)|(?<![^\s;])#.*""")
_TIDYING = rf"({'|'.join(FIXED['tidying'])})(\s|$)|\w+=\S*$|\w+=\$\("
_ABSOLUTE = r"(?<![\w./}$*-])(?:/[\w.@+-]+)+"
_GOES_ON = rb"(\\|(?<!\|)\|&?)[ \t]*$"


def without_comments(text: str) -> str:
    """The `#!` line stays. Continued lines are joined, and so are the lines of one pipeline."""
    code = _QUOTED_OR_COMMENT.sub(r"\1", text)
    return re.sub(r"\\\n|(?<=\|)[ \t]*\n", " ", code)


def interpreter_name(shebang: Iterable[str]) -> str | None:
    """The program that the `#!` line starts. For `#!/usr/bin/env -S bash -l` that is "bash"."""
    for word in shebang:
        name = os.path.basename(word)
        if name != "env" and not word.startswith("-") and "=" not in word:
            return name
    return None


def hides_failure(code: str) -> bool:
    """After `python train.py; echo done` the script's exit status is 0 even if Python crashed."""
    if re.search(SIGNS["drops_status"], code) or (re.search(SIGNS["piped"], code) and "pipefail" not in code):
        return True
    last = re.split(r"[;\n]", code.strip(" \t\n;"))[-1].strip()
    return bool(re.match(_TIDYING, last)) and not re.search(SIGNS["stops_at_errors"], code)


def absolute_paths(text: str, env: Mapping[str, str]) -> list[str]:
    """The absolute paths in any text, after the variables of `env` have been put in."""
    expanded = re.sub(r"\$(\w+)|\$\{(\w+)\}", lambda found: env.get(found[1] or found[2], found[0]), text)
    return re.findall(_ABSOLUTE, expanded)


def lines_of_command(submission: Submission, origin: Origin) -> tuple[str | None, int, int]:
    """The file of the command or pipeline at `origin`, and the first and the last line of that."""
    file = submission.cwd / origin.place
    is_the_script = origin.place == submission.script_path or not file.is_file()
    lines = (submission.script if is_the_script else file.read_bytes()).split(b"\n")
    first = last = origin.line or 1
    while 1 < first <= len(lines) and re.search(_GOES_ON, lines[first - 2]):
        first -= 1
    while last < len(lines) and re.search(_GOES_ON, lines[last - 1]):
        last += 1
    return submission.script_path if is_the_script else origin.place, first, last
