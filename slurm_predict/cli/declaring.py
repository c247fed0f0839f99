"""What the commands need beyond click: examples in their help, a job's words, and stricter checks."""

import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from slurm_predict.errors import InputError
from slurm_predict.resources import shipped_table

explain_option = click.option("--explain", is_flag=True, help="Show each input's origin and the arithmetic.")


class ExampleCommand(click.Command):
    """Its help ends with its entry in `site_config/examples.toml`."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.epilog = "\b\n" + shipped_table("examples.toml")[ctx.command_path]  # \b stops rewrapping
        super().format_epilog(ctx, formatter)


class ExampleGroup(ExampleCommand, click.Group):
    command_class = ExampleCommand


class JobCommand(ExampleCommand):
    """Takes our options, if spelt in full before the script, and leaves all other words in `job`."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        text, words = "State what the script does not show.", "[SBATCH OPTIONS] SCRIPT [ARGUMENTS]"
        self.params.append(click.Option(["--set", "hints"], multiple=True, metavar="NAME=VALUE", help=text))
        self.params.append(click.Argument(["job"], nargs=-1, type=click.UNPROCESSED, metavar=words))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args[:1] == ["--as-sbatch"]:  # the shim calls us, and every other word is sbatch's
            return super().parse_args(ctx, [args[0], "--", *args[1:]])
        from slurm_predict.script.command_line import option_words

        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        takes_value = {name: not o.is_flag for o in options for name in (*o.opts, *o.secondary_opts)}
        ours: list[str] = []
        theirs: list[str] = []
        at = 0
        while at < len(args):
            name, equals, _ = args[at].partition("=")
            if name in takes_value:
                count = 2 if takes_value[name] and not equals else 1
                ours += args[at : at + count]
            else:
                count = option_words(args, at)
                if count == 0:  # sbatch's options end here
                    break
                theirs += args[at : at + count]
            at += count
        return super().parse_args(ctx, [*ours, "--", *theirs, *args[at:]])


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
