"""An `srun` of the job's, rewritten so that its tasks run in the sandbox and Slurm writes no file for it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slurm_predict.errors import SpredictError
from slurm_predict.resources import shipped_words
from slurm_predict.script.sbatch_options import OptionTable, is_option

_PROBE = shipped_words("slurm.toml", "probe")
_SRUN = OptionTable(_PROBE["srun"])


class Step(NamedTuple):
    options: list[str]  # each is one word, so that a misread option cannot swallow or expose the command
    command: list[str]
    chdir: str
    in_container: bool  # that Slurm itself sets up, where spredict is out of reach


def read_step(args: Sequence[str]) -> Step:
    found: list[tuple[str, str]] = []
    at = 0
    while at < len(args) and args[at].startswith("-"):
        word, at = args[at], at + 1
        if word == "--":
            break
        options, takes_next = _SRUN.split(word)
        if takes_next is not False and at < len(args) and (takes_next or not is_option(args[at])):
            options[-1], at = (options[-1][0], args[at]), at + 1
        found += options
    names = {name for name, _ in found}
    if "multi-prog" in names or ":" in args[at:]:
        raise SpredictError("an srun that starts several programs cannot be probed")
    kept = [(name, value) for name, value in found if not _may_be_dropped(name)]
    return Step(
        [f"--{name}={value}" if value else f"--{name}" for name, value in kept],
        list(args[at:]),
        dict(found).get("chdir", ""),
        not names.isdisjoint({"container", "container-image", "container-name"}),
    )


def _may_be_dropped(name: str) -> bool:
    """An option that is not listed may be short for one that is dropped."""
    dropped = _PROBE["dropped_from_srun"]
    return name in dropped if name in _SRUN.kinds else any(full.startswith(name) for full in dropped)


def step_env(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in _PROBE["dropped_variables"]}
