"""`spredict shim`"""

import os
import shlex
import sys
from pathlib import Path

import click

from slurm_predict.cli.declaring import ExampleCommand
from slurm_predict.cli.printing import say
from slurm_predict.errors import InputError
from slurm_predict.resources import shipped
from slurm_predict.site.atomic_files import write_whole

_MARK = b"\n# Written by `spredict shim`"


@click.command(cls=ExampleCommand)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Write an sbatch that is `spredict submit`, for tools that call sbatch themselves."""
    path = folder.absolute() / "sbatch"
    if os.path.lexists(path) and not (path.is_file() and _MARK in path.read_bytes()[:200]):
        raise InputError("this is no shim, so it is left alone; choose another folder", str(path))
    template = shipped("payload", "boot/shim.sh").read_bytes()
    script = template.replace(b"@PYTHON@", os.fsencode(shlex.quote(sys.executable)))
    write_whole(path, script)
    path.chmod(0o755)
    say(f'wrote {path}; to use it: export PATH={shlex.quote(str(path.parent))}:"$PATH"')
