"""One run of a program, as the shell hands it over."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from slurm_predict.records.job import Origin
from slurm_predict.script.files import Document, Files
from slurm_predict.script.text import Arg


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
