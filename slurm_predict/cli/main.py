"""The `spredict` command. A subcommand's module is imported only when it runs."""

import atexit
import gc
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module

import click

from slurm_predict import __version__
from slurm_predict.cli.declaring import ExampleGroup
from slurm_predict.cli.printing import tell
from slurm_predict.errors import SpredictError

_FOR_USERS = "submit predict inspect compare probe status jobs run report shim"
_FOR_ADMINS = "init sweep train query evaluate backtest serve doctor metrics import"
_COMMANDS = f"{_FOR_USERS} {_FOR_ADMINS}".split()
# A command is the `command` of the module of its name, unless its module and function are given here.
_ELSEWHERE = {name: ("admin", name) for name in ("init", "serve", "doctor", "metrics")}
_ELSEWHERE |= {name: ("modelling", name) for name in ("train", "query", "evaluate")}
_ELSEWHERE["import"] = ("import_data", "command")


class _LazyGroup(ExampleGroup):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, function = _ELSEWHERE.get(cmd_name, (cmd_name, "command"))
        command: click.Command = getattr(import_module(f"slurm_predict.cli.{module}"), function)
        return command


@click.group(
    cls=_LazyGroup,
    commands=dict.fromkeys(_COMMANDS),  # click suggests one of these names for a misspelt command
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="spredict")
def spredict() -> None:
    """Predict how long a Slurm training job takes and how much energy it uses, and fill in its walltime."""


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
        status = -signal.SIGINT
    except SpredictError as error:
        tell(str(error))
        status = 1
    except OSError as error:
        tell(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        status = 1
    if status and status < 0:  # die of that signal, so that a shell loop around us stops too
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
        status = 128 - status
    sys.exit(status)
