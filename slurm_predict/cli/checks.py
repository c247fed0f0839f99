"""Checks of options that click does not make."""

import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from slurm_predict.errors import InputError


class FiniteRange(click.FloatRange):
    """A range that refuses nan, which click's own ranges accept. Use it for every float option."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


def refuse_overwriting(output: Path | None, inputs: Iterable[str | Path]) -> None:
    """Raise if the output is a regular file that is also an input, under any name or link."""
    for given in inputs:
        with suppress(OSError):
            if output and output.is_file() and output.samefile(given):
                raise InputError("it is an input too, and would be overwritten; name another output", output)
