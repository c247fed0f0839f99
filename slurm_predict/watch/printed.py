"""What a counter in the job's output says of the training's length.

Output cannot show what follows, so the program's source is searched for a second bar or `fit`.
"""

import ast
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from slurm_predict.errors import InputError
from slurm_predict.textfiles import read_text
from slurm_predict.watch.counters import Series
from slurm_predict.watch.plan import Outline

MOST_SOURCE_BYTES = 1 << 20
_NOT_TRAINING = re.compile(r"(?i)(?<![a-z])(val|eval|test)|scaler|tokenizer|encoder|pca|vectorizer")
_REPEATS = (ast.For, ast.While, ast.ListComp, ast.DictComp, ast.GeneratorExp)


class PrintedTotal(NamedTuple):
    """The count at which a counter ends, unless the training stops early."""

    likely: int
    least: int  # it is less than `likely` while a counter may run either through each epoch or through all
    more_may_follow: str = ""  # why the program may go on after that


def printed_total(series: Series, outline: Outline) -> PrintedTotal | None:
    """None if neither the output nor the script shows an end."""
    done = series.before + series.count
    if series.length is None:
        return _asked_total(series, outline, done)
    this_pass = series.before + series.length
    if series.style == "stated":
        return PrintedTotal(this_pass, this_pass)

    depths, is_bar = _depths(outline.files), series.style.endswith("bar")
    restarts = bool(series.restarts_each_epoch) or (is_bar and depths == [1])
    epochs = series.epochs
    if epochs is None and restarts and outline.epochs and outline.epochs % 1 == 0:
        epochs = int(outline.epochs) - max(1, series.first_epoch or 1) + 1
    likely = max(series.length * (epochs or 1), this_pass)
    total = PrintedTotal(likely, likely if restarts else this_pass)

    if is_bar and not depths:
        return total._replace(more_may_follow="what repeats its progress bar could not be read")
    loops_around = 1 if is_bar and epochs else 0
    trains_again = len(depths) > 1 or any(depth > loops_around for depth in depths)
    if trains_again or this_pass > series.length * (epochs or 1) or (restarts and not epochs):
        return total._replace(more_may_follow="the program may train again after what its output counts")
    return total


def _asked_total(series: Series, outline: Outline, done: int) -> PrintedTotal | None:
    """For a counter that shows no total, the length that the script or its settings ask for."""
    if series.style == "epochs":
        asked = int(outline.epochs or 0)
    elif series.style in ("stated", "pattern", "steps") and not series.before:
        asked = outline.steps or 0
    else:
        return None
    return PrintedTotal(asked, asked) if asked >= done else None


@cache
def _depths(files: tuple[str, ...]) -> list[int]:
    """For each `fit` and innermost training bar, and each way to it, how many loops are around it."""
    trees = []
    for file in files:
        with suppress(InputError, SyntaxError, RecursionError):
            if file.endswith(".py"):
                trees.append(ast.parse(read_text(Path(file), MOST_SOURCE_BYTES)))
    nodes = (node for tree in trees for node in ast.walk(tree))
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    calls = [node for node in parents if isinstance(node, ast.Call)]

    def around(node: ast.AST, seen: tuple[ast.AST, ...]) -> list[list[ast.AST]]:
        loops: list[ast.AST] = []
        while node in parents and not isinstance(node, ast.FunctionDef):
            node, child = parents[node], node
            if isinstance(node, _REPEATS) and child is not getattr(node, "iter", None):
                loops.append(node)
        name = getattr(node, "name", None)
        callers = [call for call in calls if _name(call) == name and call not in seen and len(seen) < 6]
        return [loops + outer for call in callers[:4] for outer in around(call, (*seen, call))] or [loops]

    sites = [c for c in calls if _name(c) in ("fit", "tqdm", "trange") and not _is_other_work(c)]
    ways = [(site, loops) for site in sites for loops in around(site, ())]
    outer = {loop for _, loops in ways for loop in loops}
    holds_another = {_name(getattr(loop, "iter", loop)) for loop in outer if isinstance(loop, ast.For)}
    depths = []
    for site, loops in ways:
        parent = parents[site]
        assigned = isinstance(parent, ast.Assign) and _name(parent.targets[0]) in holds_another
        if not assigned and not (parent in outer and getattr(parent, "iter", None) is site):
            depths.append(len(loops))
    return depths


def _name(node: ast.AST) -> str:
    node = getattr(node, "func", node)
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _is_other_work(call: ast.Call) -> bool:
    return bool(_NOT_TRAINING.search(ast.unparse(call.func if _name(call) == "fit" else call)))
