"""What a counter in the job's output says of the training's length.

Output cannot show what follows, so the program's source is searched for a second bar or `fit`.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from slurm_predict.errors import InputError
from slurm_predict.records.hook import Forecast, HookReport
from slurm_predict.records.job import Training
from slurm_predict.textfiles import read_text
from slurm_predict.watch.counters import Series

MOST_GAPS, MOST_SOURCE_BYTES = 100_000, 1 << 20
_NOT_TRAINING = re.compile(r"(?i)(?<![a-z])(val|eval|test)|scaler|tokenizer|encoder|pca|vectorizer")
_REPEATS = (ast.For, ast.While, ast.ListComp, ast.DictComp, ast.GeneratorExp)


def as_report(series: Series, training: Training) -> HookReport:
    """As the hook would have put it."""
    (first_s, first), (last_s, steps) = series.points[0], series.points[-1]
    spans = ((later[0] - earlier[0], later[1] - earlier[1]) for earlier, later in pairwise(series.points))
    gaps = (
        [elapsed_s / count for elapsed_s, count in spans for _ in range(count)] if steps < MOST_GAPS else []
    )
    first_s -= (last_s - first_s) / (steps - first) * (first - 1) * (not gaps)
    forecast = _forecast(series, training, steps)
    return HookReport(
        "", 0, "training", first_s, last_s, steps=steps, first_step=first_s, last_step=last_s,
        forecast=forecast, gaps_s=tuple(gaps),
    )  # fmt: skip


def _forecast(series: Series, training: Training, steps: int) -> Forecast:
    def at_least(reason: str) -> Forecast:
        return Forecast(steps, steps, "at_least", reason)

    if series.length is None and series.style in ("stated", "pattern") and (training.steps or 0) >= steps:
        return Forecast(steps, training.steps or steps, "at_most", "the steps that the job asks for")
    if series.length is None:
        return at_least("its output shows no total")
    if series.style == "stated":
        return Forecast(
            steps, series.length, "at_most" if training.stops_early else "exact", "stated in its output"
        )
    epochs, expected = series.epochs, 0
    depths = list(_depths(training.files))
    if series.style.endswith("bar"):
        if not depths:
            return at_least("what repeats its progress bar could not be read")
        if epochs is None and depths[0] and training.epochs and training.epochs % 1 == 0:
            epochs = int(training.epochs)
        expected = epochs is not None
    total = series.length * (epochs or 1)
    if len(depths) > 1 or any(depth > expected for depth in depths) or steps > total:
        return at_least("the program may train again after what its output counts")
    return Forecast(steps, total, "at_most", "read from its output, which cannot show whether it stops early")


def _depths(files: Iterable[str]) -> Iterator[int]:
    """For each `fit` and innermost training bar, and each way to it, how many loops are around it."""
    trees = []
    for file in files:
        with suppress(InputError, SyntaxError, RecursionError):
            trees += [ast.parse(read_text(Path(file), MOST_SOURCE_BYTES))] if file.endswith(".py") else []
    parents = {
        child: node for tree in trees for node in ast.walk(tree) for child in ast.iter_child_nodes(node)
    }
    calls = [node for node in parents if isinstance(node, ast.Call)]

    def around(node: ast.AST, seen: tuple[ast.AST, ...]) -> list[list[ast.AST]]:
        loops = []
        while node in parents and not isinstance(node, ast.FunctionDef):
            node, child = parents[node], node
            loops += [node] * (isinstance(node, _REPEATS) and child is not getattr(node, "iter", None))
        callers = [
            c for c in calls if _name(c) == getattr(node, "name", None) and c not in seen and len(seen) < 6
        ]
        return [loops + outer for call in callers[:4] for outer in around(call, (*seen, call))] or [loops]

    sites = [c for c in calls if _name(c) in ("fit", "tqdm", "trange") and not _is_other_work(c)]
    ways = [(site, loops) for site in sites for loops in around(site, ())]
    outer = {loop for _, loops in ways for loop in loops}
    holds_another = {_name(getattr(loop, "iter", loop)) for loop in outer if isinstance(loop, ast.For)}
    for site, loops in ways:
        parent = parents[site]
        assigned = isinstance(parent, ast.Assign) and _name(parent.targets[0]) in holds_another
        if not assigned and not (parent in outer and getattr(parent, "iter", None) is site):
            yield len(loops)


def _name(node: ast.AST) -> str:
    node = getattr(node, "func", node)
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _is_other_work(call: ast.Call) -> bool:
    return bool(_NOT_TRAINING.search(ast.unparse(call.func if _name(call) == "fit" else call)))
