"""Printing. Everything passes through here, so that users' text cannot steer a terminal."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from slurm_predict.records.codec import encode
from slurm_predict.textfiles import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
local_option = click.option("--local", is_flag=True, help="Use this machine instead of Slurm.")


def say(text: str = "") -> None:
    """Print a result on stdout."""
    click.echo(printable(text))


def tell(text: str) -> None:
    """Print a remark on stderr."""
    click.echo(f"spredict: {printable(text)}", err=True)


def print_json(value: object) -> None:
    """Print records or plain values as JSON. Infinity, which JSON lacks, becomes null."""
    finite = json.loads(json.dumps(encode(value)), parse_constant=lambda name: None)
    click.echo(json.dumps(finite, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows in columns, with a dash for `None`. Long cells are folded only on a terminal."""
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(name, overflow="fold") for name in header), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*("-" if cell is None else printable(str(cell)).replace("\n", " ") for cell in row))
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 1000)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def shown(value: Any, write: Callable[[Any], str]) -> str | None:
    """Format a table's cell, unless its value is unknown."""
    return None if value is None else write(value)


@contextmanager
def progress(label: str) -> Iterator[Callable[[float, float | None], None]]:
    """Yields `show(done, total)`, which draws a bar on stderr if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(printable(label)), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
