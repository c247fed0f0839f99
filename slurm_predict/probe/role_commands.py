"""How each process of a probe is started, whatever the job does to its environment."""

import os
import sys
from pathlib import Path

from slurm_predict.probe.work_folder import Work

_ENTRY = "slurm_predict.probe.entry"


def runner() -> str:
    """The text of the program that `command` runs: it finds spredict where this process did."""
    path = [os.path.abspath(entry) for entry in sys.path[0 if sys.flags.safe_path else 1 :]]
    home = str(Path(__file__).parents[2])
    return f"import sys\nsys.path[:] = {[*path, home]!a}\nfrom {_ENTRY} import main\nmain(sys.argv)\n"


def command(work: Work, role: str, *args: str) -> list[str]:
    return [sys.executable, "-I", str(work.runner), role, *args]
