"""Checks of options that click does not make."""

import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from slurm_predict.errors import InputError


class FiniteRange(click.FloatRange):
    """For every float option: nan lies within any of click's own ranges."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


def refuse_overwriting(output: Path | None, inputs: Iterable[str | Path]) -> None:
    """Under any name or link. A device, such as a terminal, may be both."""
    for given in inputs:
        with suppress(OSError):
            if output and output.is_file() and output.samefile(given):
                raise InputError("it is an input too, and would be overwritten; name another output", output)
