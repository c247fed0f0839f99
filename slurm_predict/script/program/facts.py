"""One run of a program as the shell hands it over, and the named values that it gets from anywhere."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from slurm_predict.records.job import Origin
from slurm_predict.script.files import Document, Files
from slurm_predict.script.text import Arg

Key = tuple[str, ...]

# A fact's rank tells where its value comes from. A higher rank overrides a lower one.
LITERAL, LIBRARY, CONSTANT, DEFAULT, INSTANCE, CONFIG, FLAG, FORCED = range(8)


class Fact(NamedTuple):
    """A named value from a flag, a file or the source. An unknown value is text that contains UNKNOWN."""

    key: Key
    value: Any
    origin: Origin
    rank: int


def key_of(name: str) -> Key:
    return tuple(name.lower().replace("-", "_").split("."))


class Invocation(NamedTuple):
    name: str  # the file, module or command as written
    source: Document | None  # None unless it is readable Python; inline source has no path
    is_python: bool
    args: Sequence[Arg]
    origin: Origin
    files: Files
    variable: Callable[[str], str | None]
    launcher_settings: Sequence[tuple[str, Arg]]
    gpus: tuple[int | None, Origin] | None  # None unless a launcher gives the number
    gpus_per_node: int | None
    nodes: int | None
    tasks: int | None  # the processes that are started; None if a launcher starts one for each GPU
    container: str | None
    gives_value: bool  # it runs inside `$(...)`
