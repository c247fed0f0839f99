"""The `spredict` command. A subcommand's module is imported only when it runs."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import click

from slurm_predict import __version__
from slurm_predict.cli.declaring import ExampleGroup
from slurm_predict.cli.printing import tell
from slurm_predict.errors import SpredictError


class LazyGroup(ExampleGroup):
    """Each subcommand is the `command` of a module in this package."""

    def __init__(self, modules: Mapping[str, str], **options: Any) -> None:
        super().__init__(**options)
        self.modules = modules

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.modules, *self.commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.modules:
            return super().get_command(ctx, cmd_name)
        command: click.Command = import_module(f"slurm_predict.cli.{self.modules[cmd_name]}").command
        return command


_FOR_USERS = "submit predict inspect compare probe status jobs run report shim"
_FOR_ADMINS = "init sweep train query evaluate backtest serve doctor metrics"

spredict = LazyGroup(
    {name: name for name in f"{_FOR_USERS} {_FOR_ADMINS}".split()} | {"doctor": "diagnose"},
    name="spredict",
    help="Predict how long a Slurm training job takes and how much energy it uses, and fill in its walltime.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
click.version_option(__version__, prog_name="spredict")(spredict)
spredict.add_command(
    LazyGroup(
        {"measurements": "import_measurements", "sacct": "import_sacct"},
        name="import",
        help="Add measurements or accounting history to the site.",
    )
)


def main() -> None:
    # Collect garbage seldom, and not at exit. A short command is mostly imports, which make none.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        status = spredict.main(prog_name="spredict", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        # Die of the signal, so that a shell loop around us stops too.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGINT)
        status = 130
    except SpredictError as error:
        tell(str(error))
        status = 1
    except OSError as error:
        tell(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        status = 1
    sys.exit(status)
