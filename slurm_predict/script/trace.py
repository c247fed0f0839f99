"""The commands that a script runs, in order. Both sides of an undecided condition are listed."""

import os
from typing import NamedTuple

from slurm_predict.records.job import Origin, Training

WRITES = ">"  # the name under which a redirection to a file is listed


class Call(NamedTuple):
    words: tuple[str, ...]  # evaluated, so parts of them may be unknown
    origin: Origin
    cwd: str
    kind: str = ""  # that of its finding; empty for a quick command
    is_program: bool = False  # it is no common tool, so it may read and write any file
    training: Training | None = None
    input: str = ""
    variables: tuple[tuple[str, str], ...] = ()  # those that the script has exported

    @property
    def name(self) -> str:
        return os.path.basename(self.words[0])

    @property
    def is_long(self) -> bool:
        """Tools that copy or unpack take time too, but they only prepare for the work or tidy after it."""
        return bool(self.kind) and (self.is_program or self.name in ("sleep", "make"))
