"""What a script asks of Slurm anywhere in its text, including handlers and branches that are not followed."""

import os
import re

READS_ITS_LIMIT = re.compile(r"SLURM_JOB_END_TIME|TimeLimit\b|EndTime\b|squeue\b.*(%\.?\d*[Lle]\b|(?i:time))")
ASKS_ITS_PATH = re.compile(r"scontrol.*Command|squeue.*(%o|[Cc]ommand)")
REQUEUES = re.compile(r"scontrol +requeue")
_QUOTED_OR_COMMENT = re.compile(r"""('[^'\n]*'|"(?:\\.|[^"\\\n])*"|\\.)|(?<![^\s;])#.*""")


def without_comments(text: str) -> str:
    """Continued lines are joined, and so are the lines of one pipeline."""
    code = _QUOTED_OR_COMMENT.sub(r"\1", text)
    return re.sub(r"\\\n|(?<=\|)[ \t]*\n", " ", code)


def interpreter_name(text: str) -> str | None:
    """The program that the `#!` line starts. For `#!/usr/bin/env -S bash -l` that is "bash"."""
    if not text.startswith("#!"):
        return None
    for word in text.partition("\n")[0][2:].split():
        name = os.path.basename(word)
        if name != "env" and not word.startswith("-") and "=" not in word:
            return name
    return None
