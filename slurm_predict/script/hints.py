"""What the user states: `#SPREDICT epochs=90` in the script, and `--set epochs=90` over it."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from slurm_predict.errors import InputError, nearest
from slurm_predict.records.frozen import replace
from slurm_predict.records.job import Origin, Task, Training
from slurm_predict.units import parse_duration

PRECISIONS = ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8")
# `##SPREDICT` and `# #SPREDICT` are switched off, as `##SBATCH` is.
_LINE = re.compile(r"[ \t]*(?:#[ \t#]*[^\s#].*?)??#SPREDICT\b(.*)")


class Hint(NamedTuple):
    text: str
    value: Any
    origin: Origin


def _number(kind: Callable[[float], float], least: float, text: str) -> float:
    with suppress(ValueError):
        if least <= (number := float(text)) < 1e18 and kind(number) == number:
            return kind(number)
    wanted = f"a whole number, at least {least}" if kind is int else "a number above 0"
    raise ValueError(f"expected {wanted}")


def _choice(choices: Sequence[str], text: str) -> str:
    if text.lower() not in choices:
        raise ValueError(nearest(text, choices))
    return text.lower()


def _switch(text: str) -> bool:
    return _choice(("true", "false", "yes", "no", "1", "0"), text) in ("true", "yes", "1")


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return text


_COUNTS = ("batch_per_gpu", "grad_accum", "steps", "samples", "seq_len", "input_size", "model_parallel")
_SETTINGS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("workload", "dataset", "optimizer"), str.lower),
    **dict.fromkeys(_COUNTS, partial(_number, int, 1)),
    **dict.fromkeys(("loader_workers", "gpus"), partial(_number, int, 0)),
    **dict.fromkeys(("epochs", "power_limit_w"), partial(_number, float, 1e-9)),
    **dict.fromkeys(("resumes", "stops_early"), _switch),
    "precision": partial(_choice, PRECISIONS),
}
_SETTLES = {"gpus": ("unshared",), "samples": ("longer_epoch", "shorter_epoch")}  # departures, by hint
_HINTS: dict[str, Callable[[str], Any]] = {
    **_SETTINGS,
    "trainings": partial(_number, int, 1),
    "progress": _pattern,
    "writes": str,
    "tail": parse_duration,
    "policy": partial(_choice, ("fill", "advise", "tighten", "off")),
    "rescue": partial(_choice, ("filled", "always", "off")),
}


def read_hints(text: str, name: str, stated: Mapping[str, str]) -> dict[str, Hint]:
    written: list[tuple[str, Origin]] = []
    for number, line in enumerate(text.split("\n"), 1):
        if "#SPREDICT" in line and (match := _LINE.match(line)):
            written += [(word, Origin(name, number)) for word in _words(match[1], Origin(name, number))]
    written += [(f"{key}={value}", Origin("--set")) for key, value in stated.items()]
    return dict(_hint(word, origin) for word, origin in written)


def _words(text: str, origin: Origin) -> list[str]:
    import shlex

    words = shlex.shlex(re.sub(r"^(\s*[\w-]+)\s*=\s*", r"\1=", text), posix=True)
    words.whitespace_split, words.escape = True, ""  # a pattern keeps its backslashes
    try:
        return list(words)
    except ValueError:
        raise InputError("a hint has an unmatched quote", origin.place, origin.line) from None


def _hint(word: str, origin: Origin) -> tuple[str, Hint]:
    written, _, text = word.partition("=")
    name = written.strip().lstrip("-").lower().replace("-", "_")
    try:
        if name not in _HINTS:
            raise ValueError(f"no such hint; {nearest(name, _HINTS)}")
        if not text:
            raise ValueError(f"write {name}=VALUE")
        value = _HINTS[name](text)
    except ValueError as error:
        raise InputError(f"{word[:80]}: {error}", origin.place, origin.line) from None
    return name, Hint(value if name in ("policy", "rescue") else text, value, origin)


def hinted(task: Task, hints: Mapping[str, Hint]) -> Task:
    """Hints hold for every training of the task. If none was found, they describe one."""
    if "tail" in hints and task.trainings and (last := task.trainings[-1].origin):
        before = tuple(origin for origin in task.other_work if origin.precedes(last))
        all_is_tail = bool(task.other_work) and not before
        task = replace(task, other_work=before, complete=task.complete or all_is_tail)
    settings = {name: hint for name, hint in hints.items() if name in _SETTINGS}
    if not settings and "trainings" not in hints:
        return task
    if not task.trainings:
        origin = next(hint.origin for name, hint in hints.items() if name in (*settings, "trainings"))
        # The one command that could not be read is the training that the hints describe.
        explained = len(task.other_work) <= 1
        others = () if explained else task.other_work
        task = replace(task, trainings=(Training(origin=origin),), other_work=others, complete=explained)
    task = replace(task, trainings=tuple(_with(training, settings) for training in task.trainings))
    return _counted(task, hints["trainings"]) if "trainings" in hints else task


def _with(training: Training, settings: Mapping[str, Hint]) -> Training:
    values = {name: hint.value for name, hint in settings.items()}
    if "epochs" in values:  # steps that were read would otherwise decide the length
        values.setdefault("steps", None)
    if "resumes" in values:
        values["resumes_itself"] = values["resumes"]
    settled = [kind for name in settings for kind in _SETTLES.get(name, ())]
    values["departures"] = {kind: sign for kind, sign in training.departures.items() if kind not in settled}
    origins = {name: origin for name, origin in training.origins.items() if name not in values}
    return replace(
        training,
        **values,
        certain=True,
        overridable=training.overridable and "steps" not in values,
        workload_written=settings["workload"].text if "workload" in values else training.workload_written,
        origins=origins | {name: hint.origin for name, hint in settings.items()},
        conflicts={name: both for name, both in training.conflicts.items() if name not in values},
    )


def _counted(task: Task, hint: Hint) -> Task:
    """Makes the task run as many trainings as the hint says.

    Those beyond the known counts go to a loop of unknown length or, without one, to the last training.
    """
    repeats = [training.repeats or 1 for training in task.trainings]
    open_ended = [at for at, training in enumerate(task.trainings) if training.repeats is None]
    takes_the_rest = open_ended[0] if open_ended else -1
    repeats[takes_the_rest] += max(0, hint.value - sum(repeats))
    trainings, left = [], hint.value
    for training, count in zip(task.trainings, repeats, strict=True):
        if left > 0:
            origins = {**training.origins, "repeats": hint.origin}
            trainings.append(replace(training, repeats=min(count, left), origins=origins))
        left -= count
    return replace(task, trainings=tuple(trainings), complete=True, may_skip=False)
